import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from command_line import SCRIPT, cli
from results.handmade import HOSTILE, built, evaluation, right_on, saved

import bregdask as bd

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


def as_csv(*words):
    return list(csv.DictReader(io.StringIO(cli(*words, "--format", "csv", code=0).out)))


def as_json(*words):
    return json.loads(cli(*words, "--format", "json", code=0).out)


def stored(kind, folder, **changes):
    parameters = {"measure": "euclidean", "cost": "tv", "threshold": 0.5}
    dataset = built(kind, KINDS[kind][0] | changes, parameters=parameters)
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


def test_show_gives_the_ranking_and_what_was_left_out(result):
    text = cli("show", result, code=0).out
    assert text.index("better") < text.index("worse")
    for expected in ("80.00%", "Left out angle-entropy: row 0 has a zero.", "NaN in p3", "hubness"):
        assert expected in text
    shown = as_json("show", result, "--measure", "worse")
    assert [row["p_holm"] is None for row in shown["measures"]] == [True, False]
    assert (shown["baseline"], shown["classes"][0]["recall"]) == (0.5, 0.6)
    table = as_csv("show", result)
    assert [row["correct"] for row in table] == ["160", "120"]


@pytest.mark.parametrize("kind", KINDS)
def test_show_reads_every_kind_of_store(tmp_path, kind):
    path = stored(kind, tmp_path)
    assert KINDS[kind][1] in cli("show", path, code=0).out
    assert as_json("show", path)["kind"] == kind
    assert as_csv("show", path)
    assert "Give a result of evaluate" in cli("errors", path, code=2).err


def test_show_explains_a_diagnosis_and_tabulates_its_classes(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 3))
    features = bd.as_features(x, labels=np.where(ROWS < 50, "few", "many"))
    path = saved(bd.diagnose(features), tmp_path / "d.zarr")
    assert "25.00%" in cli("show", path, code=0).out
    table = as_csv("show", path)
    assert [(row["class"], row["prior"]) for row in table] == [("few", "0.25"), ("many", "0.75")]


def test_show_lists_the_closest_pair_first_and_copes_with_none(tmp_path):
    pairs = as_json("show", stored("pairs", tmp_path))
    assert pairs["closest_pairs"][0] == {"sample": "b", "other": "c", "score": 0.25}
    none = np.zeros(0, int)
    empty = stored("pairs", tmp_path / "empty", left=none, right=none, score=none * 1.0)
    assert "0 pairs" in cli("show", empty, code=0).out


def test_a_search_without_labels_can_be_queried(tmp_path):
    path = stored("knn", tmp_path)
    assert as_json("neighbors", path, "b") == [
        {"measure": "euclidean", "sample": "b", "rank": 1, "neighbor": 8, "score": 1.0}
    ]
    assert "No shared sample changed" in cli("compare", path, path, code=0).out


def test_only_a_table_is_cut_short(result):
    assert "The first 25 of 40" in cli("errors", result, code=0).out
    assert len(as_csv("errors", result)) == 40
    assert len(as_json("errors", result, "--class", 1)) == 20


def test_runs_in_each_format(result, tmp_path):
    assert "2026-03-04 05:06" in cli("runs", result.parent, code=0).out
    [row] = as_json("runs", result.parent)
    assert (row["date"], row["rows"]) == ("2026-03-04T05:06:07+00:00", 200)
    assert as_csv("runs", result)[0]["best_measure"] == "better"
    assert "no bregdask store" in cli("runs", tmp_path, code=0).out


def test_compare_in_each_format(result, tmp_path):
    after = saved(evaluation(*right_on(better=ROWS < 190)), tmp_path / "after.zarr")
    assert "+15.00%" in cli("compare", result, after, code=0).out
    found = as_json("compare", result, after)
    assert (found["measures"][0]["fixed"], len(found["changes"])) == (30, 30)
    assert as_csv("compare", result, after)[0]["sample"] == "160"


def test_markup_stays_text_in_the_terminal(hostile):
    for text in (cli("show", hostile, code=0).out, cli("neighbors", hostile, *HOSTILE, code=0).out):
        assert all(name in text for name in HOSTILE)


def test_a_narrow_terminal_folds_headings_before_values(result, monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "52")
    with pytest.raises(SystemExit):
        SCRIPT.load()(["show", str(result)])
    assert "73.91-84.95%" in capsys.readouterr().out


def test_control_characters_cannot_act_on_the_terminal(tmp_path):
    path = saved(evaluation({"m": [1, 0]}, ["\x1b[2J", "a\nb"]), tmp_path / "r.zarr")
    text = cli("errors", path, code=0).out
    assert "\x1b" not in text
    assert r"\x1b[2J" in text
    assert r"a\nb" in text


def test_formulas_stay_text_in_csv_and_unchanged_in_json(tmp_path):
    labels = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "-1", "a,b", "a\r=1", 'say "x"']
    path = saved(evaluation({"m": np.roll(range(9), 1)}, labels), tmp_path / "r.zarr")
    cells = {row["label"] for row in as_csv("errors", path)}
    assert cells == {f"'{label}" for label in labels[:5]} | set(labels[5:])
    records = as_json("errors", path)
    assert {row["label"] for row in records} == set(labels)


@pytest.mark.slow
def test_reading_loads_no_heavy_library(result):
    script = f"""
import sys
from importlib.metadata import distribution
[script] = distribution("bregdask").entry_points.select(group="console_scripts")
for name, *rest in (["show"], ["errors"], ["runs"], ["neighbors", "0"]):
    try:
        script.load()([name, {str(result)!r}, *rest])
    except SystemExit as stop:
        assert not stop.code
heavy = {{"prefect", "numba", "distributed", "matplotlib", "sklearn"}} & set(sys.modules)
sys.exit(", ".join(heavy) or None)
"""
    done = subprocess.run([sys.executable, "-Pc", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
