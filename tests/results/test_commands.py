import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from results.handmade import HOSTILE, evaluation, right_on, saved

import bregdask as bd
from bregdask._store import schema

ROWS = np.arange(200)
IDS = {"sample": ["a", "b", "c"]}
SCORED = IDS | {"higher_is_closer": False, "other": ["a", "b", "c"]}
KINDS = {
    "features": (
        IDS | {"features": np.ones((3, 2)), "label": ["x", "y", "x"]},
        "3 samples with 2 features and 2 classes.",
    ),
    "normals": (IDS | {"normal": np.ones((3, 3))}, "3 samples under the cost tv"),
    "pairwise": (SCORED | {"score": np.ones((3, 3))}, "3 × 3 pairs under euclidean (lower is"),
    "pairs": (
        SCORED | {"left": [0, 1], "right": [1, 2], "score": [0.5, 0.25]},
        "2 pairs at least as close as 0.5",
    ),
    "knn": (
        IDS
        | {"gallery_id": [7, 8], "neighbor": [[0], [1], [1]], "score": np.ones((3, 1))}
        | {"ties": [2, 1, 1], "higher_is_closer": False},
        "Several rows tie for nearest to 1 sample;",
    ),
}


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def stored(kind, folder, **changes):
    parameters = {"measure": "euclidean", "cost": "tv", "threshold": 0.5}
    dataset = schema.build(kind, KINDS[kind][0] | changes, parameters=parameters)
    return saved(dataset, folder / f"{kind}.zarr")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    dataset = evaluation(
        *right_on(worse=ROWS < 120, better=ROWS < 160),
        extra={"skipped_source": ["a.csv"], "skipped_row": [4], "skipped_reason": ["NaN in p3"]},
        left_out={"angle-entropy": "row 0 has a zero"},
    )
    path = tmp_path_factory.mktemp("commands") / "r.zarr"
    return saved(dataset, path, created="2026-03-04T05:06:07+00:00")


def test_show_gives_the_ranking_and_what_was_left_out(command, result):
    text = command("show", result)
    assert text.index("better") < text.index("worse")
    for expected in ("80.00%", "Left out angle-entropy: row 0 has a zero.", "NaN in p3", "hubness"):
        assert expected in text
    shown = json.loads(command("show", result, "--format", "json", "--measure", "worse"))
    assert [row["p_holm"] is None for row in shown["measures"]] == [True, False]
    assert (shown["baseline"], shown["classes"][0]["recall"]) == (0.5, 0.6)
    table = rows_of(command("show", result, "--format", "csv"))
    assert [row["correct"] for row in table] == ["160", "120"]


@pytest.mark.parametrize("kind", KINDS)
def test_show_reads_every_kind_of_store(command, tmp_path, kind):
    path = stored(kind, tmp_path)
    assert KINDS[kind][1] in command("show", path)
    assert json.loads(command("show", path, "--format", "json"))["kind"] == kind
    assert rows_of(command("show", path, "--format", "csv"))
    assert "Give a result of evaluate" in command("errors", path, code=2)


def test_show_explains_a_diagnosis_and_tabulates_its_classes(command, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 3))
    features = bd.as_features(x, labels=np.where(ROWS < 50, "few", "many"))
    path = saved(bd.diagnose(features), tmp_path / "d.zarr")
    assert "25.00%" in command("show", path)
    table = rows_of(command("show", path, "--format", "csv"))
    assert [(row["class"], row["prior"]) for row in table] == [("few", "0.25"), ("many", "0.75")]


def test_show_lists_the_closest_pair_first_and_copes_with_none(command, tmp_path):
    pairs = json.loads(command("show", stored("pairs", tmp_path), "--format", "json"))
    assert pairs["closest_pairs"][0] == {"sample": "b", "other": "c", "score": 0.25}
    none = np.zeros(0, int)
    empty = stored("pairs", tmp_path / "empty", left=none, right=none, score=none * 1.0)
    assert "0 pairs" in command("show", empty)


def test_a_search_without_labels_can_be_queried(command, tmp_path):
    path = stored("knn", tmp_path)
    assert json.loads(command("neighbors", path, "b", "--format", "json")) == [
        {"measure": "euclidean", "sample": "b", "rank": 1, "neighbor": 8, "score": 1.0}
    ]
    assert "No shared sample changed" in command("compare", path, path)


def test_only_a_table_is_cut_short(command, result):
    assert "The first 25 of 40" in command("errors", result)
    assert len(rows_of(command("errors", result, "--format", "csv"))) == 40
    assert len(json.loads(command("errors", result, "--class", 1, "--format", "json"))) == 20


def test_runs_in_each_format(command, result, tmp_path):
    assert "2026-03-04 05:06" in command("runs", result.parent)
    [row] = json.loads(command("runs", result.parent, "--format", "json"))
    assert (row["date"], row["rows"]) == ("2026-03-04T05:06:07+00:00", 200)
    assert rows_of(command("runs", result, "--format", "csv"))[0]["best_measure"] == "better"
    assert "no bregdask store" in command("runs", tmp_path)


def test_compare_in_each_format(command, result, tmp_path):
    after = saved(evaluation(*right_on(better=ROWS < 190)), tmp_path / "after.zarr")
    assert "+15.00%" in command("compare", result, after)
    found = json.loads(command("compare", result, after, "--format", "json"))
    assert (found["measures"][0]["fixed"], len(found["changes"])) == (30, 30)
    assert rows_of(command("compare", result, after, "--format", "csv"))[0]["sample"] == "160"


def test_markup_stays_text_in_the_terminal(command, hostile):
    for text in (command("show", hostile), command("neighbors", hostile, *HOSTILE)):
        assert all(name in text for name in HOSTILE)


def test_a_narrow_terminal_folds_headings_before_values(command, result, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "52")
    assert "73.91-84.95%" in command("show", result)


def test_control_characters_cannot_act_on_the_terminal(command, tmp_path):
    path = saved(evaluation({"m": [1, 0]}, ["\x1b[2J", "a\nb"]), tmp_path / "r.zarr")
    text = command("errors", path)
    assert "\x1b" not in text
    assert r"\x1b[2J" in text
    assert r"a\nb" in text


def test_formulas_stay_text_in_csv_and_unchanged_in_json(command, tmp_path):
    labels = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "-1", "a,b", "a\r=1", 'say "x"']
    path = saved(evaluation({"m": np.roll(range(9), 1)}, labels), tmp_path / "r.zarr")
    cells = {row["label"] for row in rows_of(command("errors", path, "--format", "csv"))}
    assert cells == {f"'{label}" for label in labels[:5]} | set(labels[5:])
    records = json.loads(command("errors", path, "--format", "json"))
    assert {row["label"] for row in records} == set(labels)


@pytest.mark.slow
def test_reading_loads_no_heavy_library(result):
    script = f"""
import sys
from bregdask_flows._cli import application
for arguments in (["show"], ["errors"], ["runs"], ["neighbors", "0"]):
    application()([arguments[0], {str(result)!r}, *arguments[1:]], standalone_mode=False)
heavy = {{"prefect", "numba", "distributed", "matplotlib", "sklearn"}} & set(sys.modules)
sys.exit(", ".join(heavy) or None)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
