"""Inputs on which other nearest-neighbour libraries have gone wrong."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import oracle
import pytest
import xarray as xr

import bregdask as bd
from bregdask._store import store
from bregdask._tasks.rows import Rows, read

RANDOM = np.random.default_rng(0).normal(size=(50, 6))


def test_a_large_offset_keeps_small_distances(kernel):
    x = np.array([[0.0], [1], [3], [7]]) + 1e8
    assert bd.nearest_neighbors(x, "euclidean")["score"].values.ravel().tolist() == [1, 1, 2, 4]
    np.testing.assert_array_equal(bd.pairwise(x, measure="euclidean"), abs(x - x.T))


@pytest.mark.parametrize("measure", ["cosine", "angle-modified-entropy", "mahalanobis"])
def test_a_query_gets_the_same_bits_alone_and_in_a_batch(measure):
    queries = RANDOM[:20] + 0.1
    batch = bd.nearest_neighbors(RANDOM, measure, 5, queries)
    for row in (0, 7, 19):
        alone = bd.nearest_neighbors(RANDOM, measure, 5, queries[[row]], block_rows=9)
        np.testing.assert_array_equal(alone["score"][0], batch["score"][row])
        np.testing.assert_array_equal(alone["neighbor"][0], batch["neighbor"][row])


def test_a_row_is_left_out_by_index_and_its_copies_are_neighbours():
    result = bd.nearest_neighbors(np.ones((6, 3)), k=2, block_rows=4)
    assert result["neighbor"].values.tolist() == [[1, 2], [0, 2], *[[0, 1]] * 4]
    assert (result["ties"] == 5).all()


def test_the_top_k_is_a_prefix_of_a_larger_one():
    x = np.vstack([np.ones((6, 2)), [[1, 2]]])
    lists = [bd.nearest_neighbors(x, "euclidean", k)["neighbor"].values for k in (1, 3, 6)]
    np.testing.assert_array_equal(lists[0], lists[1][:, :1])
    np.testing.assert_array_equal(lists[1], lists[2][:, :3])


@pytest.mark.parametrize("names", [("a", "z"), ("z", "a")])
def test_a_tied_vote_goes_to_the_nearest_whatever_the_names(names):
    reference = bd.as_features([[1.0], [-2.0]], list(names))
    result = bd.evaluate(reference, "euclidean", k=2, test=bd.as_features([[0.0]], [names[0]]))
    assert result["predicted"].item() == names[0]


@pytest.mark.parametrize(
    ("measure", "row", "message"),
    [
        ("cosine", [0, 0, 0], "row 1: the row is all zeros"),
        ("tangent-tv", [4, 4, 4], "row 1: the row has a zero gradient under tv"),
        ("euclidean", [1, np.nan, 2], "row 1, column 1: the value nan is not a finite number"),
        ("angle-tv", [1, 2, -np.inf], "row 1, column 2: the value -inf is not a finite number"),
        ("angle-entropy", [1, 0, 2], "row 1, column 1: the value 0 is not.*modified-entropy"),
        ("euclidean", [1, 1e200, 2], "row 1, column 1: the value 1e.200 is so large.*scale="),
    ],
)
def test_a_row_without_a_score_is_named_or_skipped(measure, row, message):
    x = np.array([[1, 2, 3], row, [3, 1, 2], [2, 1, 5]], float)
    with pytest.raises(bd.InputError, match=message):
        bd.nearest_neighbors(x, measure)
    result = bd.nearest_neighbors(x, measure, invalid="skip")
    assert result["sample"].values.tolist() == result["gallery_id"].values.tolist() == [0, 2, 3]
    assert result["skipped_row"].values.tolist() == [1]


def test_a_cosine_never_leaves_its_range():
    x = np.vstack([np.ones((2, 6)), RANDOM, 3 * RANDOM, -RANDOM])
    assert np.abs(bd.pairwise(x).values).max() == 1
    assert np.abs(bd.nearest_neighbors(x, k=len(x) - 1)["score"]).max() == 1


def test_too_large_a_k_is_refused():
    with pytest.raises(bd.InputError, match="k is 50, but there are only 49 other rows"):
        bd.nearest_neighbors(RANDOM, k=50)
    assert bd.nearest_neighbors(RANDOM, k=50, queries=RANDOM[:1]).sizes["rank"] == 50


def test_too_few_rows_outside_the_group_are_padded_with_none():
    result = bd.nearest_neighbors(bd.as_features(RANDOM[:4], groups=list("aaab")), k=2)
    assert result["neighbor"].values[:3].tolist() == [[3, -1]] * 3
    assert np.isnan(result["score"].values[:3, 1]).all()
    with pytest.raises(bd.InputError, match="Every row is in the group 'a'"):
        bd.nearest_neighbors(bd.as_features(RANDOM[:4], groups=list("aaaa")))


@pytest.mark.parametrize("block_rows", [1, 3, 12])
def test_blocks_smaller_than_k_and_a_ragged_last_one(block_rows):
    x = RANDOM[:13]
    result = bd.nearest_neighbors(x, "euclidean", k=10, block_rows=block_rows)
    oracle.assert_same(result, oracle.leave_one_out(oracle.squared_distances(x, x), 10))


def test_twice_the_rows_take_far_less_than_four_times_the_memory():
    def peak(rows):
        x = np.random.default_rng(0).normal(size=(rows, 4))
        tracemalloc.start()
        with dask.config.set(scheduler="synchronous"):
            bd.nearest_neighbors(x, block_rows=2000)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(4000)
    assert (
        peak(16_000) - peak(8000) < 8000 * 400
    )  # what is kept for each row; n × n would be 1.5 GB


def test_grouping_removes_what_near_copies_add():
    frames = np.repeat(RANDOM, 4, axis=0) + 1e-3 * np.random.default_rng(1).normal(size=(200, 6))
    labels, videos = np.repeat(np.arange(50) % 5, 4), np.repeat(np.arange(50), 4)
    assert bd.evaluate(bd.as_features(frames, labels), "cosine")["accuracy"] == 1
    assert bd.evaluate(bd.as_features(frames, labels, groups=videos), "cosine")["accuracy"] < 0.4


def test_a_task_does_not_keep_the_rows_that_it_read(tmp_path):
    store.write_dataset(bd.as_features(np.ones((10_000, 100))), tmp_path / "a.zarr")
    store.finish(tmp_path / "a.zarr")
    rows = Rows(store.open_store(tmp_path / "a.zarr").variables["features"], np.arange(10_000))
    source = rows.source(range(10_000))
    first = read(source)
    assert not np.shares_memory(first, read(source))


def test_uneven_blocks_are_stored_whole(tmp_path):
    uneven = da.from_array(RANDOM, chunks=((7, 30, 13), (2, 4)))
    features = bd.as_features(uneven)
    store.write_dataset(features, tmp_path / "a.zarr")
    store.finish(tmp_path / "a.zarr")
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "a.zarr")["features"], RANDOM)
    xr.testing.assert_identical(bd.nearest_neighbors(features), bd.nearest_neighbors(RANDOM))


@pytest.mark.parametrize("others", [3, 2000])
@pytest.mark.parametrize("row", [[0.1, 0.2, 0.7], [0.1, 0.1, 0.1]])
def test_manhattan_among_identical_rows(row, others):
    """The screen's grid is fitted on a sample, which here is constant in some columns or all."""
    rest = np.random.default_rng(0).random((others, 3))
    x = np.vstack([np.tile(row, (2500, 1)), rest])
    found = bd.nearest_neighbors(x, "manhattan", k=2)
    assert found["neighbor"][0].values.tolist() == [1, 2]
    distances = abs(rest[:3, None] - x).sum(axis=2)
    np.testing.assert_allclose(found["score"][2500:2503], np.sort(distances)[:, 1:3])
