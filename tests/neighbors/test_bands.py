"""Tasks that cover many pairs of blocks, and rounds that are cut short by time."""

import hooks
import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import bregdask as bd

X = np.random.default_rng(0).integers(1, 5, size=(130, 4)).astype(float)  # with many ties


@pytest.fixture(autouse=True)
def bands_of_three():
    with hooks.bands_of(3):
        yield


def assert_nearest(found, queries=None):
    distances = cdist(X if queries is None else queries, X, "sqeuclidean")
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    np.testing.assert_array_equal(found["neighbor"], distances.argsort(kind="stable")[:, :4])
    ties = (distances == distances.min(axis=1, keepdims=True)).sum(axis=1)
    np.testing.assert_array_equal(found["ties"], ties)


def stored(out, x=X, **options):
    return bd.nearest_neighbors(x, "euclidean", 4, block_rows=13, out=out, **options)


@pytest.mark.parametrize("queries", [None, X[:50] + 0.5])
def test_neighbours_and_ties_are_a_brute_forces(tmp_path, queries):
    assert_nearest(stored(tmp_path / "R", queries=queries), queries)


def test_appended_rows(tmp_path):
    stored(tmp_path / "old", X[:70])
    found = stored(tmp_path / "R", previous=tmp_path / "old")
    assert found.attrs["incremental"]["old_rows"] == 70
    assert_nearest(found)


def test_a_measure_that_is_not_symmetric(tmp_path):
    found = bd.nearest_neighbors(X, "divergence-entropy", 4, block_rows=13, out=tmp_path / "R")
    xr.testing.assert_equal(found.load(), bd.nearest_neighbors(X, "divergence-entropy", 4))


def test_close_pairs(tmp_path):
    found = bd.close_pairs(X, measure="euclidean", threshold=1.1, block_rows=13, out=tmp_path / "R")
    expected = np.argwhere(np.triu(cdist(X, X) <= 1.1, 1))
    np.testing.assert_array_equal(np.column_stack([found["left"], found["right"]]), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "damaged"), [(2, False), (5, False), (8, False), (5, True)])
def test_another_cluster_resumes_and_repeats_no_task(tmp_path, stop, damaged):
    with hooks.short_rounds(), hooks.Saves() as saved, hooks.calls("round") as rounds:
        saved.stop_after = stop
        with hooks.threads(1), pytest.raises(KeyboardInterrupt):
            stored(tmp_path / "R")
        rounds.pop()  # It was planned, and never run.
        if damaged:
            next(tmp_path.glob("R/_work/job-*/checkpoints-*/*-round-1-2.*/0")).unlink()
        with hooks.threads(3):
            assert_nearest(stored(tmp_path / "R"))
    searched = [pair for (_, pairs, *_), _ in rounds for pair in pairs]
    assert len(set(searched)) == 10
    assert damaged or len(searched) == 10
