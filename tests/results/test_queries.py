import shutil

import numpy as np
import pandas as pd
import pytest
from results.handmade import evaluation, saved

import bregdask as bd

IDS = ["007", "b", "NA", "d", "e", "f"]
LABELS = ["x", "x", "x", "y", "y", "y"]
LISTS = {
    "poor": [[3, 4, 5], [3, 4, 5], [3, 4, 5], [0, 1, 2], [0, 1, 2], [3, 4, 0]],
    "good": [[1, 2, 3], [0, 3, 4], [3, 4, 5], [4, 5, 0], [3, 5, -1], [-1, -1, -1]],
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return saved(evaluation(LISTS, LABELS, IDS), tmp_path_factory.mktemp("queries") / "r.zarr")


@pytest.fixture(params=["path", "lazy", "in memory"])
def result(request, path):
    if request.param == "in memory":
        return evaluation(LISTS, LABELS, IDS)
    return bd.open_result(path) if request.param == "lazy" else path


def test_neighbors_come_by_id_in_the_order_asked(result):
    found = bd.neighbors(result, ["e", "f", "007"])
    assert found.drop(columns="score").values.tolist() == [
        ["good", "e", "y", 1, "d", "y"],
        ["good", "e", "y", 2, "f", "y"],
        ["good", "007", "x", 1, "b", "x"],
        ["good", "007", "x", 2, "NA", "x"],
        ["good", "007", "x", 3, "d", "y"],
    ]
    assert found["score"].iloc[2] == 0.5**0.5
    assert bd.neighbors(result, "NA", measure="poor")["neighbor"].tolist() == ["d", "e", "f"]
    assert bd.neighbors(result, "f").empty


def test_numbers_and_their_text_find_each_other():
    numbered = evaluation(LISTS, [0, 0, 0, 1, 1, 1], [10, 20, 30, 40, 50, 60])
    assert bd.neighbors(numbered, ["20", 10])["neighbor"].tolist() == [10, 40, 50, 20, 30, 40]
    assert bd.errors(numbered, classes="1")["sample"].tolist() == [60]
    texts = evaluation(LISTS, list("000111"), list("123456"))
    assert bd.neighbors(texts, 5)["neighbor"].tolist() == ["4", "6"]
    for unknown in (2, 10.5, "x", 10**30):
        with pytest.raises(bd.InputError, match=f"no sample '{unknown}'.*'10' or '60'"):
            bd.neighbors(numbered, [10, unknown])


def test_errors_put_the_firmest_vote_first(result):
    found = bd.errors(result)
    assert found["sample"].tolist() == ["NA", "b", "f"]
    assert found["suspicion"].tolist() == pytest.approx([1, 1 / 3, 0], abs=1e-6)
    assert found[["predicted", "nearest"]].values[:2].tolist() == [["y", "d"], ["y", "007"]]
    assert found[["predicted", "nearest"]].iloc[2].isna().all()


def test_errors_are_filtered(path):
    assert bd.errors(path, measure="poor", classes="y")["sample"].tolist() == ["d", "e"]
    first = bd.errors(path, classes=["x", "y"], limit=1)
    assert (len(first), first.attrs["total"]) == (1, 3)


def test_a_sample_misled_by_a_misclassified_row_is_less_suspect():
    found = bd.errors(evaluation({"m": [1, 0, 1, 2]}, ["x", "x", "y", "x"]))
    assert found[["sample", "suspicion"]].values.tolist() == [[2, 1], [3, 0.5]]


@pytest.mark.parametrize("options", [{}, {"classifier": "nearest-mean", "k": 2}])
def test_with_one_vote_the_sample_deepest_in_another_class_comes_first(options):
    x = np.array([0, 0.1, 0.2, 0.3, 8, 10.35, 10, 10.1, 10.2, 10.25])[:, None]
    features = bd.as_features(x, labels=list("xxxxxxyyyy"))
    found = bd.errors(bd.evaluate(features, measures=["euclidean"], **options))
    assert found["sample"].tolist() == [5, 4]


def test_mistyped_names_get_a_suggestion(path):
    with pytest.raises(bd.InputError, match=r"no measure 'god'\. Did you mean 'good'"):
        bd.errors(path, measure="god")
    with pytest.raises(bd.InputError, match=r"no class 'X'\. Did you mean 'x'"):
        bd.errors(path, classes="X")


def test_neighbors_read_only_the_chunks_they_need(tmp_path):
    path = saved(evaluation(LISTS, LABELS, IDS).chunk(measure=1, sample=3), tmp_path / "r.zarr")
    for name in ("neighbor", "score"):
        shutil.rmtree(path / name / "c" / "0")
        shutil.rmtree(path / name / "c" / "1" / "1")
    assert len(bd.neighbors(path, ["007", "b"])) == 6
    with pytest.raises(bd.InputError, match="is missing"):
        bd.neighbors(path, "d")


def test_runs_lists_stores_in_every_state(tmp_path):
    dataset = evaluation(LISTS, LABELS, IDS, started="2026-01-03T00:00:00+00:00")
    saved(dataset, tmp_path / "job/b.zarr", finished=False)
    saved(dataset, tmp_path / "job/a.zarr", created="2026-01-02T00:00:00.5Z")
    saved(dataset, tmp_path / "z.zarr", created="2026-01-01T00:00:00+00:00", format_version=99)
    (tmp_path / "notes.txt").write_text("not a store")
    found = bd.runs(tmp_path)
    assert found["state"].tolist() == ["unreadable", "finished", "unfinished"]
    assert found["date"].dt.day.tolist() == [1, 2, 3]
    assert found.iloc[1][["rows", "best_measure", "accuracy"]].tolist() == [6, "good", 0.5]
    assert len(bd.errors(found["path"][1])) == 3
    with pytest.raises(bd.InputError, match="not a folder"):
        bd.runs(tmp_path / "absent")


def test_compare_aligns_samples_and_neighbours_by_id():
    before = evaluation({"m": [1, 0, 0, 0, 2, 0]}, list("xxyyyx"), list("abcdeg"))
    # Reversed, without g and with f. Now a picks c, c picks d, and e picks f of the same class.
    after = evaluation({"m": [1, 0, 5, 2, 5, 3]}, list("yyyyxx"), list("fedcba"))
    found = bd.compare(before, after)
    assert found.attrs == {"shared": 5, "added": 1, "removed": 1, "ranks": 1}
    assert found.drop_dims("measure").to_dataframe().values.tolist() == [
        ["m", "a", "broken", "x", "x", "y", "b", "c"],
        ["m", "c", "fixed", "y", "x", "y", "a", "d"],
        ["m", "e", "neighbors", "y", "y", "y", "c", "f"],
    ]
    totals = found.sel(measure="m")
    assert (totals.fixed, totals.broken, totals.flipped, totals.neighbors_changed) == (1, 1, 2, 3)
    assert (totals.accuracy_before, totals.accuracy_change) == (4 / 6, 0)


def test_compare_finds_nothing_between_equal_results(result, path):
    found = bd.compare(result, path)
    assert found["measure"].values.tolist() == ["poor", "good"]
    assert found.sizes["change"] == 0


def test_compare_matches_numbers_with_their_text():
    numbers = evaluation(LISTS, [0, 0, 0, 1, 1, 1])
    assert bd.compare(numbers, evaluation(LISTS, list("000111"), list("012345"))).sizes == {
        "measure": 2,
        "change": 0,
    }


def test_compare_pairs_two_single_measures_over_their_common_ranks():
    before = evaluation({"poor": LISTS["poor"]}, LABELS)
    after = evaluation({"good": np.array(LISTS["good"])[:, :2]}, LABELS)
    found = bd.compare(before, after).to_dict()["data_vars"]
    assert found["neighbors_changed"]["data"] == [5]
    assert found["accuracy_change"]["data"] == [pytest.approx(3 / 6)]
    assert pd.isna(found["nearest_after"]["data"][0])


def test_compare_refuses_results_with_nothing_in_common(path):
    with pytest.raises(bd.InputError, match="share no sample id"):
        bd.compare(path, evaluation(LISTS, LABELS))
    with pytest.raises(bd.InputError, match="share no measure"):
        bd.compare(path, evaluation({"other": LISTS["good"]}, LABELS, IDS))
