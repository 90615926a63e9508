"""Searches under `same` and `time` find what a naive brute force over the allowed rows does."""

import hooks
import numpy as np
import oracle
import pytest
import shapes
import xarray as xr
from distributed import Client
from filtered import MIXES, Rows
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

import bregdask as bd

SHAPES = [shapes.gaussian, shapes.small_integers, shapes.duplicates, shapes.tight_clusters]
RDISTS = {
    "euclidean": oracle.squared_distances,
    "manhattan": oracle.manhattan_distances,
    "divergence-l2": oracle.squared_distances,
}


def check(rows, k, queries=0, measure="euclidean", rdists=None, **how):
    """The last so many rows are the queries. Ties are counted by class too."""
    known = rows.take(slice(len(rows.labels) - queries))
    asked = rows.take(slice(-queries, None)) if queries else known
    test = asked.features() if queries else None
    result = bd.nearest_neighbors(known.features(), measure, k, test, **how)
    dense = (each.x.toarray() if hasattr(each.x, "nnz") else each.x for each in (asked, known))
    barred = asked.barred(known if queries else None)
    answer = oracle.rank((rdists or RDISTS[measure])(*dense), k, barred)
    oracle.assert_same(result, answer, rtol=1e-9)
    np.testing.assert_array_equal(np.isnan(result["score"]), answer.neighbor < 0)
    return answer


cases = given(
    seed=st.integers(0, 999),
    shape=st.sampled_from(SHAPES),
    mix=st.sampled_from(MIXES),
    k=st.sampled_from([1, 3, 20]),
    queries=st.sampled_from([0, 0, 1, 50]),
)


@settings(max_examples=60)
@cases
def test_parts_of_any_size_find_the_nearest_allowed_rows(seed, shape, mix, k, queries):
    random = np.random.default_rng(seed)
    rows = Rows.drawn(random, shape(random, 150, 3), mix)
    measure, size = random.choice(list(RDISTS)), random.choice([None, 19, 40, 70])
    with hooks.small_parts(cells=seed % 2 and measure != "divergence-l2"), hooks.small_cells():
        check(rows, k, queries, str(measure), block_rows=size and int(size))


@pytest.mark.parametrize(
    "strategy", ["memory-brute", "memory-pruned", "brute", "large-k", "pruned"]
)
@settings(max_examples=12)
@cases
def test_every_strategy_applies_the_filters_itself(strategy, seed, shape, mix, k, queries):
    random = np.random.default_rng(seed)
    with hooks.small_cells():
        rows = Rows.drawn(random, shape(random, 200, 3), mix)
        check(rows, k, queries, strategy=strategy, block_rows=110)


@pytest.mark.parametrize("shape", [shapes.gaussian, shapes.small_integers, shapes.near_copies])
def test_every_kernel_applies_them_across_panels_and_to_long_lists(kernel, shape):
    random = np.random.default_rng(0)
    check(Rows.drawn(random, shape(random, 900, 4), "same time groups"), 100, strategy="brute")
    check(Rows.drawn(random, shape(random, 900, 4), "time"), 2, strategy="memory-brute")


def test_blocks_of_one_row():
    random = np.random.default_rng(0)
    check(Rows.drawn(random, shapes.small_integers(random, 9, 2), "same time"), 4, block_rows=1)


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from(MIXES), st.sampled_from([0, 30]))
def test_sparse_rows_that_mostly_share_nothing(seed, mix, queries):
    random = np.random.default_rng(seed)
    x = csr_array(1.0 * (random.random((120, 12)) < random.choice([0.06, 0.4])))
    how = [{}, {"block_rows": 40}, {"strategy": "brute", "block_rows": 50}][seed % 3]
    check(Rows.drawn(random, x, mix), 4, queries, **how)


@pytest.mark.parametrize("strategy", ["auto", "memory-pruned"])
def test_a_divergence_that_prunes_by_mapped_points(strategy):
    random = np.random.default_rng(0)
    rows = Rows.drawn(random, random.integers(1, 9, (90, 3)) / 4, "same time")
    with hooks.small_parts(cells=True), hooks.small_cells():
        rdists = lambda a, b: oracle.divergences("entropy", a, b)  # noqa: E731
        check(rows, 3, 0, "divergence-entropy", rdists, strategy=strategy)


@pytest.mark.parametrize("block_rows", [None, 4])
@pytest.mark.parametrize(
    "roles", [{"same": np.arange(12)}, {"time": np.zeros(12)}, {"same": np.arange(12) // 9}]
)
@pytest.mark.parametrize("queries", [0, 3])
def test_no_row_may_have_any_candidate(roles, queries, block_rows):
    rows = Rows(np.arange(24.0).reshape(12, 2), np.zeros(12, int), roles)
    answer = check(rows, 2, queries, block_rows=block_rows)
    assert (answer.neighbor < 0).all() or (not queries and len(set(roles["same"])) == 2)


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from(MIXES))
def test_an_evaluation_counts_ties_copies_and_relevant_rows_among_the_allowed(seed, mix):
    random = np.random.default_rng(seed)
    rows = Rows.drawn(random, shapes.small_integers(random, 45, 3), mix)
    result = bd.evaluate(rows.features(), "euclidean", retrieval=True).isel(measure=0)
    rdists, allowed = oracle.squared_distances(rows.x, rows.x), ~rows.barred()
    answer, alike = oracle.rank(rdists, 44, ~allowed), rows.labels[:, None] == rows.labels
    np.testing.assert_array_equal(result["ties_correct"], (answer.tied & alike).sum(axis=1))
    np.testing.assert_array_equal(result["has_copy"], (allowed & (rdists == 0)).any(axis=1))
    first = answer.neighbor[:, 0]
    assert result["correct"] == ((first >= 0) & (rows.labels[first] == rows.labels)).sum()
    shares = [
        alike[row, answer.neighbor[row, :count]].mean()
        for row, count in enumerate((allowed & alike).sum(axis=1))
        if count
    ]
    assert result["r_precision"] == pytest.approx(
        np.mean(shares) if shares else np.nan, nan_ok=True
    )


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from(MIXES), st.sampled_from([None, 15, 40]))
def test_close_pairs_are_those_that_are_allowed(seed, mix, block_rows):
    random = np.random.default_rng(seed)
    rows = Rows.drawn(random, shapes.small_integers(random, 70, 3), mix)
    with hooks.small_parts():
        found = bd.close_pairs(rows.features(), 1, "euclidean", block_rows=block_rows)
    close = (oracle.squared_distances(rows.x, rows.x) <= 1) & ~rows.barred()
    left, right = np.nonzero(close if "time" in mix else np.triu(close))
    np.testing.assert_array_equal([found["left"], found["right"]], [left, right])


def naive_duplicates(close, order):
    """Going through the rows in order, given whether each is a copy of each."""
    original, group = np.full(len(close), -1), np.arange(len(close))
    for done, row in enumerate(order):
        kept = [other for other in order[:done] if original[other] < 0 and close[row, other]]
        original[row] = kept[0] if kept else -1
    for row, other in zip(*np.nonzero(close), strict=True):
        group[np.isin(group, group[[row, other]])] = group[[row, other]].min()
    return original, group


@settings(max_examples=30)
@given(st.integers(0, 999), st.sampled_from(MIXES[:3]), st.sampled_from([None, 1]), st.booleans())
def test_a_row_repeats_the_earliest_kept_row_that_it_sees(seed, mix, threshold, crowded):
    random = np.random.default_rng(seed)
    rows = Rows.drawn(random, random.integers(6, size=(60, 2)), mix)
    known, new = rows.take(slice(40)), rows.take(slice(40, None))
    how = {"measure": "euclidean", "threshold": threshold}
    with hooks.room_for_pairs(10 if crowded and seed % 2 else 10**6, 1):
        found = bd.duplicates(rows.features(), **how)
        against = bd.duplicates(new.features(), against=known.features(), **how)
    rdists = oracle.squared_distances(rows.x, rows.x)
    close = (rdists <= (threshold or 0)) & ~rows.barred()
    order = np.argsort(rows.roles.get("time", np.zeros(60)), kind="stable")
    original, group = naive_duplicates(close, order)
    np.testing.assert_array_equal(found["duplicate_of"], original)
    np.testing.assert_array_equal(found["duplicate_group"], group)
    earlier = order.argsort()[:, None] > order.argsort()
    np.testing.assert_array_equal(
        found["exact_copy"], (close & (rdists == 0) & earlier).any(axis=1)
    )
    first = [next((r for r in order if r < 40 and own[r]), -1) for own in close[40:]]
    np.testing.assert_array_equal(against["duplicate_of"], first)


@pytest.mark.parametrize("mix", ["time", "same time groups"])
def test_a_lower_recall_is_reached_among_the_allowed_rows(mix):
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 16)) + 2 * random.normal(size=(20, 16))[np.arange(2000) % 20]
    roles = {
        "same": np.arange(2000) % 3,
        "time": random.random(2000),
        "groups": np.arange(2000) // 4,
    }
    rows = Rows(x, np.zeros(2000, int), {role: roles[role] for role in mix.split()})
    found = bd.nearest_neighbors(rows.features(), "euclidean", 5, recall=0.9, strategy="ivf")
    neighbor, barred = found["neighbor"].values, rows.barred()
    true = oracle.rank(oracle.squared_distances(x, x), 5, barred).neighbor
    assert not np.take_along_axis(barred, neighbor, 1)[neighbor >= 0].any()
    np.testing.assert_array_equal(neighbor < 0, true < 0)
    assert 0.9 <= (true[:, :, None] == neighbor[:, None]).any(axis=2)[true >= 0].mean() < 1


def unequal(rows=400):
    random = np.random.default_rng(0)
    same = np.where(random.random(rows) < 0.5, 0, random.integers(60, size=rows))
    roles = {"same": same, "time": random.random(rows)}
    return Rows(shapes.small_integers(random, rows, 4), np.zeros(rows, int), roles)


@pytest.mark.parametrize("saves", [1, 3, 7])
def test_an_interrupted_search_resumes(saves, tmp_path):
    how = {"out": tmp_path / "r", "block_rows": 90}
    with hooks.small_parts(), hooks.Saves() as saved:
        saved.stop_after = saves
        with pytest.raises(KeyboardInterrupt):
            check(unequal(), 3, **how)
        check(unequal(), 3, **how)
    assert len({name for name, _ in saved}) == len(saved)


def test_appended_rows_are_searched_alone_whatever_their_times(tmp_path):
    rows = unequal()
    check(rows.take(slice(300)), 3, out=tmp_path / "a")
    check(rows, 3, previous=tmp_path / "a", out=tmp_path / "b")
    assert bd.open_result(tmp_path / "b").incremental["old_rows"] == 300


def test_other_times_make_another_job(tmp_path):
    rows = unequal(30)
    check(rows, 3, out=tmp_path / "r")
    with pytest.raises(bd.InputError, match="overwrite"):
        check(
            rows._replace(roles=rows.roles | {"time": -rows.roles["time"]}), 3, out=tmp_path / "r"
        )


@pytest.mark.slow
def test_a_cluster_finds_the_same(tmp_path):
    features = unequal().features()
    alone = bd.nearest_neighbors(features, "euclidean", 3)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        Client(processes=False, n_workers=2, threads_per_worker=1, **loopback),
        hooks.small_parts(),
    ):
        for out in (None, tmp_path / "r"):
            found = bd.nearest_neighbors(features, "euclidean", 3, block_rows=90, out=out)
            xr.testing.assert_equal(found["neighbor"], alone["neighbor"])
