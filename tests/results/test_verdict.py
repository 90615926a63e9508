import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from results.handmade import evaluation, right_on, saved, shown, small_batches

import bregdask as bd

ROWS = np.arange(200)


def summary_of(*, ties=None, **right):
    return shown(evaluation(*right_on(**right), ties=ties))


def test_a_clear_winner_is_named():
    summary = summary_of(a=ROWS < 150, b=ROWS < 190)
    assert summary["verdict"].startswith("b is the best measure, with 95.00%")
    assert summary["warnings"] == []


def test_the_correction_for_many_tests_can_undo_a_win():
    """Six wins and no loss give p = 1/32: enough for one test, and not for two."""
    assert "a is the best" in summary_of(a=ROWS < 190, b=ROWS < 184)["verdict"]
    others = (ROWS >= 6) & (ROWS < 190)
    assert summary_of(a=ROWS < 190, b=ROWS < 184, c=others, d=ROWS < 9)["verdict"] == (
        "No clear winner: b and c cannot be told apart from a (95.00%)."
    )


def test_measures_with_the_same_neighbours_are_one_test_in_print_alone(cli, tmp_path):
    right = {"b": ROWS < 184, "a": ROWS < 190, "c": ROWS < 184, "twin": ROWS < 190}
    path = saved(evaluation(*right_on(**right)), tmp_path / "r.zarr")
    text = cli("show", path, code=0).out
    assert "a = twin is the best measure, with 95.00%" in text
    assert "b and c find the same neighbours" in text
    assert "0.031" in next(line for line in text.splitlines() if line.startswith("b = c"))
    rows = json.loads(cli("show", path, "--format", "json", code=0).out)["measures"]
    stored = {"a": None, "twin": 1, "b": 3 / 32, "c": 3 / 32}
    assert {row["measure"]: row["p_holm"] for row in rows} == pytest.approx(stored)
    assert len(cli("show", path, "--format", "csv", code=0).out.splitlines()) == 5


def test_equal_figures_do_not_make_measures_one():
    nearest = (ROWS + 2) % 200
    swapped = nearest.copy()
    swapped[[195, 197]] = nearest[[197, 195]]
    result = evaluation({"a": nearest, "b": swapped, "c": nearest}, ROWS % 2)
    assert len(set(result["hubness"].values)) == len(set(result["correct"].values)) == 1
    with small_batches(64):
        assert shown(result)["notes"] == ["a and c find the same neighbours, so they count as one."]


def test_no_list_is_read_where_the_figures_differ(cli, tmp_path):
    path = saved(evaluation(*right_on(a=ROWS < 190, b=ROWS < 150)), tmp_path / "r.zarr")
    for chunk in (path / "neighbor" / "c").rglob("*"):
        if chunk.is_file():
            chunk.unlink()
    assert "a is the best" in cli("show", path, code=0).out


def test_a_weighted_vote_can_part_measures_with_the_same_neighbours():
    result = evaluation({"a": ROWS ^ 1, "b": ROWS ^ 1}, ROWS % 3, parameters={"vote": "distance"})
    assert shown(result)["notes"] == ["a and b find the same neighbours, so they count as one."]
    result["predicted"].values[1, 0] = 2
    assert shown(result)["notes"] == []


def test_a_released_store_gets_the_same_verdict(cli, tmp_path):
    zipfile.ZipFile(Path(__file__).parents[1] / "store" / "format-1.zip").extractall(tmp_path)
    stores = bd.runs(tmp_path).query("kind == 'evaluate'")
    assert len(stores)
    for path, best in zip(stores["path"], stores["best_measure"], strict=True):
        summary = json.loads(cli("show", path, "--format", "json", code=0).out)
        assert best in summary["verdict"]
        assert len(summary["measures"]) == bd.open_result(path).sizes["measure"]


def test_the_summary_and_the_report_say_how_the_rows_were_compared(cli, tmp_path):
    rng = np.random.default_rng(0)
    features = bd.as_features(rng.normal(size=(200, 4)) + ROWS[:, None] % 2, ROWS % 2)
    how = {"transform": "standard", "vote": "softmax", "retrieval": True}
    result = bd.evaluate(features, ["cosine", "euclidean"], k=3, **how)
    bd.report(result, tmp_path / "r.html")
    path = saved(result, tmp_path / "r.zarr")
    for text in (cli("show", path, code=0).out, (tmp_path / "r.html").read_text("utf-8")):
        assert "3-NN after the transform standard, with a softmax vote." in text
        for heading, name in (("MAP@R", "map_at_r"), ("R-precision", "r_precision")):
            assert heading in text
            assert f"{result[name].values[1]:.4f}" in text


@pytest.mark.parametrize(("rival", "warned"), [(189, True), (191, True), (180, False)])
def test_a_few_ties_matter_only_near_a_rival(rival, warned):
    tied = np.isin(ROWS, [0, 1, 198, 199])
    ties = {"a": (1 + tied, (ROWS < 190) | tied)}
    warnings = summary_of(a=ROWS < 190, b=rival > ROWS, ties=ties)["warnings"]
    assert warnings == ["The tie rule decides the ranking: another could move a."] * warned


def test_many_ties_matter_even_without_a_rival():
    [warning] = summary_of(a=ROWS < 190, ties={"a": (1 + (ROWS >= 50), 1)})["warnings"]
    assert "a is decided by ties: its 1-NN count is anywhere from 50 to 200" in warning


def test_several_tied_measures_share_one_warning():
    ties = {name: (1 + (first <= ROWS), 1) for name, first in (("a", 50), ("b", 60))}
    warning, _ = summary_of(a=ROWS < 190, b=ROWS < 180, ties=ties)["warnings"]
    assert "decided by ties" in warning
    assert "a (50 to 200) and b (60 to 200)" in warning


def test_a_measure_no_better_than_guessing_is_flagged():
    [warning] = summary_of(a=ROWS < 105)["warnings"]
    assert "commonest class (50.00%)" in warning


@pytest.mark.parametrize(
    ("labels", "extra", "hinted"),
    [
        (ROWS // 10 % 2, None, True),
        (ROWS // 100, None, False),
        (ROWS // 10 % 2, {"group": ROWS % 2}, False),
    ],
    ids=["frames", "sorted by class", "already grouped"],
)
def test_grouping_is_suggested_for_sequences(labels, extra, hinted):
    warnings = shown(evaluation({"a": ROWS ^ 1}, labels, extra=extra))["warnings"]
    assert any("--group" in warning for warning in warnings) == hinted
