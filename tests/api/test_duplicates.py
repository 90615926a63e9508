"""`duplicates` beside a naive oracle, and what it makes of crowds of copies."""

import json
from contextlib import nullcontext

import hooks
import numpy as np
import pandas as pd
import pytest
from command_line import cli
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

import bregdask as bd


def naive(close):
    """`close[i, j]` says whether row j is within the threshold of the query i."""
    original = np.full(len(close), -1)
    for row in range(len(close)):
        original[row] = next((j for j in range(row) if original[j] < 0 and close[row, j]), -1)
    components = connected_components(close, directed=False)[1]
    return original.tolist(), [int(np.argmax(components == own)) for own in components]


def answers(result):
    return result["duplicate_of"].values.tolist(), result["duplicate_group"].values.tolist()


def lattice(seed, rows=90, side=14):
    """Whole numbers, so that there are copies, chains, and pairs exactly at the threshold."""
    return np.random.default_rng(seed).integers(1, side, (rows, 2))


@pytest.fixture(params=["few pairs", "crowded"])
def room(request):
    with hooks.room_for_pairs(0, a_row=1) if request.param == "crowded" else nullcontext():
        yield


@pytest.mark.parametrize(("threshold", "block_rows"), [(0, None), (1, 17), (2, None), (5, None)])
def test_chains_and_ties_agree_with_the_oracle(threshold, block_rows, room):
    x = lattice(threshold)
    found = bd.duplicates(x, "euclidean", threshold, block_rows=block_rows)
    distances = cdist(x, x)
    assert answers(found) == naive(distances <= threshold)
    original = found["duplicate_of"].values
    wanted = np.where(original < 0, np.nan, distances[np.arange(len(x)), original])
    np.testing.assert_allclose(found["score"], wanted)
    assert found["exact_copy"].values.tolist() == pd.DataFrame(x).duplicated().tolist()


@pytest.mark.parametrize("block_rows", [1, 2, 5])
def test_a_chain_keeps_every_other_row_in_any_blocks(block_rows):
    found = bd.duplicates(np.arange(7)[:, None], "manhattan", 1, block_rows=block_rows)
    assert answers(found) == ([-1, 0, -1, 2, -1, 4, -1], [0] * 7)


def test_a_similarity_counts_multiples_as_copies(room):
    x = lattice(3, 60)
    assert answers(bd.duplicates(x, "cosine", 0.9991)) == naive(cdist(x, x, "cosine") <= 0.0009)


@pytest.mark.parametrize("name", ["cosine", "jaccard", "hellinger", "divergence-entropy"])
@pytest.mark.sweep
def test_an_exact_copy_has_the_score_of_a_row_with_itself(name):
    x = np.random.default_rng(0).uniform(1, 9, (8, 4))[[*range(8), 2]]
    wanted = bd.nearest_neighbors(x, name)["score"].values[8, 0]
    assert bd.duplicates(x, name)["score"].values[8] == pytest.approx(wanted)


def test_under_a_divergence_the_later_row_is_the_query(room):
    x = lattice(4, 60, 30).astype(float)
    close = (rel_entr(x[:, None], x) - x[:, None] + x).sum(axis=2) <= 1.1
    assert (close != close.T).any()
    assert answers(bd.duplicates(x, "divergence-entropy", 1.1)) == naive(close)


@pytest.mark.parametrize("threshold", [None, 1, 4])
def test_against_gives_the_first_close_row_of_the_other_set(threshold, room):
    x, other = lattice(5, 50, 9), lattice(6, 40, 9)
    close = cdist(x, other) <= (threshold or 0)
    found = bd.duplicates(x, "euclidean", threshold, against=other.astype(np.float32))
    wanted = np.where(close.any(axis=1), close.argmax(axis=1), -1)
    assert found["duplicate_of"].values.tolist() == wanted.tolist()
    assert found["exact_copy"].values.tolist() == (cdist(x, other) == 0).any(axis=1).tolist()
    assert "duplicate_group" not in found


def test_exact_copies_are_equal_numbers_even_if_the_quick_hash_is_useless():
    x = [[0.0, 1], [-0.0, 1], [5e-324, 1], [1, 0], [0, 0], [1, 0], [0, 0]]
    wanted = [-1, 0, -1, -1, -1, 3, 4], [0, 0, 2, 3, 4, 3, 4]
    assert answers(bd.duplicates(x)) == wanted
    with hooks.quick_hashes(lambda rows: np.zeros(len(rows), np.uint64)):
        assert answers(bd.duplicates(x)) == wanted


@pytest.mark.parametrize("x", [[[1, 2]], [[1, 2]] * 3])
def test_one_distinct_row(x):
    found = bd.duplicates(x, "cosine", 0.9, out="r.zarr")
    assert answers(found) == ([-1, 0, 0][: len(x)], [0] * len(x))
    assert "That leaves 1." in cli("show", "r.zarr", code=0).out


def test_groups_do_not_hide_copies_and_labels_that_disagree_are_marked():
    features = bd.as_features([[0], [1], [2], [9], [9], [20]], list("aabccd"), groups=[7] * 6)
    found = bd.duplicates(features, "euclidean", 1)
    assert answers(found) == ([-1, 0, -1, -1, 3, -1], [0, 0, 0, 3, 3, 5])
    assert found["label_conflict"].values.tolist() == [True] * 3 + [False] * 3
    other = bd.as_features([[0], [9], [20]], ["b", "c", ""])
    conflicts = bd.duplicates(features, against=other)["label_conflict"]
    assert conflicts.values.tolist() == [True] + [False] * 5


def test_the_nearest_scores_leave_exact_copies_aside():
    x = lattice(7)
    distinct = np.unique(x, axis=0)
    nearest = np.sort(cdist(distinct, distinct), axis=1)[:, 1]
    np.testing.assert_allclose(bd.duplicates(x)["nearest_score"], np.sort(nearest))


@pytest.mark.parametrize("noise", [0, 1e-6])
def test_the_pairs_of_a_crowd_are_not_all_looked_at(noise):
    random = np.random.default_rng(0)
    x = random.normal(size=(6000, 8))
    crowd = np.sort(random.choice(6000, 5000, replace=False))
    x[crowd] = 1 + noise * x[crowd]

    with hooks.room_for_pairs(10_000), hooks.calls("search for pairs") as searches:
        found = bd.duplicates(x, "euclidean", 0.01)
    wanted = np.arange(6000)
    wanted[crowd] = crowd[0]
    assert found["duplicate_group"].values.tolist() == wanted.tolist()
    assert (found["duplicate_of"].values[crowd[1:]] == crowd[0]).all()
    assert sum(len(pairs["score"]) for _, pairs in searches) < 50_000  # of 12 million


@pytest.mark.parametrize("crowds", [2, 40])
def test_many_crowds_take_few_searches(crowds):
    random = np.random.default_rng(0)
    own = np.r_[np.arange(500), random.integers(crowds, size=4000)]
    x = random.normal(size=(500, 8))[own] + 1e-5 * random.normal(size=(4500, 8))
    with hooks.room_for_pairs(10_000), hooks.calls("search for pairs") as searches:
        found = bd.duplicates(x, "euclidean", 0.01)
    assert answers(found) == (np.r_[[-1] * 500, own[500:]].tolist(), own.tolist())
    assert len(searches) < 8


@pytest.mark.parametrize(
    ("measure", "threshold"),
    [
        ("euclidean", 0.0301),
        ("manhattan", 0.043),
        ("cosine", 0.9995),
        ("jaccard", 0.7),
        ("jensen-shannon", 0.015),
    ],
)
def test_groups_that_only_their_copies_join_are_one(measure, threshold):
    """Runs of four rows, each close to the next alone, whose ends come first; and a crowd."""
    steps = np.r_[[run + step for step in (0, 3, 1, 2) for run in (0, 6, 12)], [18] * 30]
    places = steps + 1e-6 * np.arange(42)
    x = np.column_stack([np.cos(0.5 + 0.03 * places), np.sin(0.5 + 0.03 * places)])
    if measure == "jaccard":
        x = np.hstack([abs(np.arange(30) - steps[:, None] - 4) <= 4, np.diag(steps == 18)]) * 1.0
    name = {"manhattan": "cityblock", "jensen-shannon": "jensenshannon"}.get(measure, measure)
    close = cdist(x, x, name) <= (1 - threshold if measure in ("cosine", "jaccard") else threshold)
    assert len(set(naive(close)[1])) == 4
    with hooks.room_for_pairs(0, a_row=2):
        assert answers(bd.duplicates(x, measure, threshold)) == naive(close)


def test_a_stored_crowd_gives_the_same_as_one_in_memory(room):
    x = lattice(8, 40, 9)
    assert answers(bd.duplicates(x, "euclidean", 3, out="r.zarr")) == naive(cdist(x, x) <= 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.9}, "threshold=0.9 needs a measure"),
        ({"measure": "cosine", "threshold": 95}, "cosine lies between -1 and 1"),
        ({"measure": "dot", "threshold": 1}, "Use cosine"),
        ({"out": "copies.csv"}, "export turns into a table"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bd.InputError, match=message):
        bd.duplicates([[1, 2], [3, 4]], **options)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_summary_counts_copies_groups_and_conflicts():
    table = {"id": list("pqrstu"), "kind": list("aabccd"), "x": [0, 1, 2, 9, 9, 20]}
    bd.save(
        bd.duplicates(bd.as_features(pd.DataFrame(table), "kind", ids="id"), "euclidean", 1), "r"
    )
    text = cli("show", "r", code=0).out
    assert "2 rows (33.33%) repeat an earlier row, 1 of them exactly. That leaves 4." in text
    assert "a (2), b (1)" in text
    record = json.loads(cli("show", "r", "--format", "json", code=0).out)
    counts = {"rows": 6, "kept_rows": 4, "duplicates": 2, "exact_copies": 1}
    assert record["totals"] == [counts | {"groups": 2, "label_conflicts": 1}]
    shares = {row["threshold"]: row["share_of_rows"] for row in record["nearest"]}
    assert shares == {1: 0.6, 7: 0.8, 11: 1}


def test_a_stored_search_for_exact_copies_names_the_measure_of_its_nearest_scores():
    bd.duplicates([[0], [0], [3], [7]], out="r")
    assert "under euclidean" in cli("show", "r", code=0).out
