"""A search that prunes gives the bits that comparing every pair gives, with far less work."""

import gc
import tracemalloc

import hooks
import numpy as np
import oracle
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from shapes import SHAPES, gaussian, trajectory

import bregdask as bd

PRUNED = {"strategy": "pruned"}


@pytest.fixture
def work():
    with hooks.calls("pruned kernel") as calls:
        yield calls


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(2, 30) | st.integers(200, 500),
    d=st.integers(1, 4) | st.integers(5, 40),
    k=st.integers(1, 25),
    blocks=st.integers(1, 5),
    cell=st.sampled_from([8, 20, 100]),
    protocol=st.sampled_from(["one", "group", "test"]),
    measure=st.sampled_from(["euclidean", "manhattan"]),
)
@pytest.mark.sweep
def test_neighbours_and_ties_are_the_oracles(shape, seed, n, d, k, blocks, cell, protocol, measure):
    random = np.random.default_rng(seed)
    x, labels, k = shape(random, n + 60, d), random.integers(3, size=n + 60), min(k, n - 1)
    groups = np.arange(n) if protocol == "one" else np.r_[0, 1, random.integers(4, size=n - 2)]
    reference = bd.as_features(x[:n], labels[:n], groups=groups if protocol == "group" else None)
    test = bd.as_features(x[n:], labels[n:]) if protocol == "test" else None
    with hooks.small_cells(cell):
        result = bd.evaluate(reference, measure, k, test, block_rows=max(n // blocks, 8), **PRUNED)
    asked = slice(n, None) if protocol == "test" else slice(n)
    excluded = None if protocol == "test" else groups[:, None] == groups
    gaps = np.abs(x[asked, None] - x[:n])
    answer = oracle.rank((gaps if measure == "manhattan" else gaps**2).sum(axis=2), k, excluded)
    oracle.assert_same(result.isel(measure=0), answer)
    alike = answer.tied & (labels[asked, None] == labels[:n])
    np.testing.assert_array_equal(result["ties_correct"][0], alike.sum(axis=1))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("against", "measure"), [(False, "euclidean"), (True, "manhattan")])
@pytest.mark.slow
def test_close_pairs_are_those_of_every_pair(shape, against, measure):
    x = shape(np.random.default_rng(0), 400, 3)
    features, other = (
        bd.as_features(x[:300], groups=np.arange(300) % 7),
        x[300:] if against else None,
    )
    limit = np.quantile(oracle.squared_distances(x[:40], x) ** 0.5, 0.03)
    expected = bd.close_pairs(features, limit, measure, against=other)
    with hooks.small_cells():
        found = bd.close_pairs(features, limit, measure, against=other, block_rows=70, **PRUNED)
    xr.testing.assert_identical(found, expected)
    assert found.sizes["pair"]


def test_close_pairs_may_be_none_or_too_many():
    x = gaussian(np.random.default_rng(0), 300, 3)
    with hooks.small_cells():
        assert bd.close_pairs(x, 0, "euclidean", block_rows=70, **PRUNED).sizes["pair"] == 0
        assert (
            bd.close_pairs(x, -1, "cosine", block_rows=70, **PRUNED).sizes["pair"] == 300 * 299 // 2
        )
        with pytest.raises(bd.InputError, match="More than 999 pairs"):
            bd.close_pairs(x, -1, "cosine", max_pairs=999, block_rows=70, **PRUNED)


def test_a_lattice_keeps_every_tie_that_lies_exactly_on_a_bound():
    x = np.mgrid[:20, :20].reshape(2, -1).T * 0.1
    with hooks.small_cells(8):
        for k in (1, 4, 9):
            result = bd.nearest_neighbors(x, "euclidean", k, block_rows=50, **PRUNED)
            oracle.assert_same(result, oracle.leave_one_out(oracle.squared_distances(x, x), k))


@pytest.mark.parametrize("queries", [False, True])
@pytest.mark.slow
def test_appended_rows_search_only_the_new_pairs(queries, tmp_path, work):
    x = np.random.default_rng(0).integers(40, size=(900, 2))  # with ties across old and new

    def search(rows, **options):
        asked = x[:rows:2] + 0.5 if queries else None
        return bd.nearest_neighbors(x[:rows], "euclidean", 3, asked, block_rows=200, **options)

    old, expected = search(850, out=tmp_path / "old"), search(900)
    with hooks.small_cells():
        search(900, **PRUNED)
        full = sum(each.rescored for _, each in work)
        work.clear()
        xr.testing.assert_equal(search(900, previous=old, **PRUNED), expected)
    assert 0 < sum(each.rescored for _, each in work) < full / 4


@pytest.mark.slow
def test_blocks_that_no_row_can_reach_are_never_read(tmp_path, work):
    x = np.random.default_rng(0).random((4000, 1))
    with hooks.small_cells(64, 32), hooks.calls("checkpoint read") as read:
        result = bd.nearest_neighbors(
            x, "euclidean", 2, block_rows=200, out=tmp_path / "r", **PRUNED
        )
    xr.testing.assert_equal(result, bd.nearest_neighbors(x, "euclidean", 2))
    # On a line, each of 20 blocks has two neighbours. Its own is read twice as the queries.
    assert len(work) <= 3 * 20
    assert len([url for (url, _), _ in read if "reference-cells" in url]) <= 5 * 20


@pytest.mark.slow
def test_an_interrupted_search_resumes_from_any_checkpoint(tmp_path):
    x = gaussian(np.random.default_rng(0), 500, 2)

    def search(out):
        saved.clear()
        return bd.nearest_neighbors(x, "euclidean", 3, block_rows=100, out=tmp_path / out, **PRUNED)

    with hooks.small_cells(), hooks.Saves() as saved:
        expected, whole = search("whole"), list(saved)
        for stop in range(len(whole)):
            saved.stop_after = stop
            with pytest.raises(KeyboardInterrupt):
                search(f"{stop}")
            xr.testing.assert_equal(search(f"{stop}"), expected)
            assert saved == whole[stop:]


@pytest.mark.slow
def test_cells_are_chosen_where_they_pay_and_then_prune_nearly_every_pair(work):
    random = np.random.default_rng(0)
    bd.nearest_neighbors(gaussian(random, 12_000, 100), "euclidean")
    assert not work
    bd.nearest_neighbors(trajectory(random, 60_000, 8), "euclidean", 10)
    assert 0 < sum(each.screened for _, each in work) < 0.01 * 60_000**2


@pytest.mark.slow
def test_worker_processes_prune_in_memory_and_in_a_store(tmp_path):
    x = np.random.default_rng(0).random((60_000, 2))
    expected = bd.nearest_neighbors(x, "euclidean", 3)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        for out in (None, tmp_path / "r"):
            result = bd.nearest_neighbors(x, "euclidean", 3, block_rows=6000, out=out)
            xr.testing.assert_equal(result.compute(), expected)
        compiled = client.run(hooks.compiled_searches())
    assert list(compiled.values()) == [1, 1]


def test_a_search_in_memory_lets_go_of_what_it_no_longer_needs():
    x, how = np.random.default_rng(0).random((60_000, 2)), {"block_rows": 8000, **PRUNED}
    bd.nearest_neighbors(x[:9000], "euclidean", 20, **how)
    gc.disable()
    tracemalloc.start()
    try:
        result = bd.nearest_neighbors(x, "euclidean", 20, **how)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 1.2 * result.nbytes
    assert peak < 2.2 * result.nbytes
