"""The plan, without data."""

import pickle
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bregdask import InputError
from bregdask._neighbors.plan import Plan, plan_search, with_bands
from bregdask._tasks import shuffle
from bregdask._tasks.resources import Resources
from bregdask._tasks.rows import Codes


@given(
    reference=st.integers(1, 25),
    queries=st.none() | st.integers(1, 25),
    symmetric=st.booleans(),
    block_rows=st.integers(1, 9),
    threads=st.integers(1, 5),
    old=st.tuples(st.integers(0, 25), st.integers(1, 25)),
    band=st.integers(1, 4),
)
def test_each_new_pair_is_searched_exactly_once(
    reference, queries, symmetric, block_rows, threads, old, band
):
    old_reference = min(old[0], reference)
    old_queries = min(old[1], queries) if queries and old_reference else old_reference
    shape = block_rows, threads, old_reference, old_queries, band
    plan = Plan(reference, queries, 1, 1, symmetric, *shape)
    searched = Counter()
    tasks = [pair for pairs in plan.rounds() for pair in pairs]
    for q, g, mutual in tasks:
        pairs = {(i, j) for i in plan.query_bands[q] for j in plan.reference_bands[g]}
        searched.update(pairs | {(j, i) for i, j in pairs if mutual})
    everything = [(i, j) for i in range(queries or reference) for j in range(reference)]
    assert searched == {(i, j): 1 for i, j in everything if i >= old_queries or j >= old_reference}
    assert plan.tasks == len(tasks)


def planned(rows, resources, **options):
    shape = {"queries": None, "width": 129, "k": 10, "symmetric": True}
    return plan_search(reference=rows, resources=resources, **shape | options)


def test_a_hundred_million_rows_make_small_rounds_that_fill_the_cluster():
    plan = planned(10**8, Resources(1000, 16 * 2**30, 4))
    assert len(next(plan.rounds())) == 1000 * round(len(plan.reference_blocks) / 1000) <= 2000
    assert plan.peak_bytes(4) < 16 * 2**30


def test_bands_grow_with_the_cluster_as_far_as_memory_allows():
    def banded(rows, resources, **options):
        return with_bands(planned(rows, resources, **options), resources, 1 / 1.64e9)

    large = Resources(1000, 16 * 10**9, 8)
    plan = banded(10**8, large)
    assert 16_000 <= plan.tasks <= plan.block_pairs / 8
    assert plan.task_pairs / 1.64e9 < 120
    assert banded(10**8, large, k=100).peak_bytes(8) <= 0.8 * large.worker_memory
    assert banded(10**6, Resources(2, 10**9, 1)).band_blocks == 1


@pytest.mark.parametrize("threads", [2, 96, 1000, 1024, 1500])
def test_blocks_grow_before_they_outnumber_what_the_scheduler_can_bear(threads):
    plan = planned(10**8, Resources(threads, 64 * 2**30, 4))
    assert threads <= len(plan.reference_blocks) <= max(threads, 1024)


def test_blocks_shrink_to_fit_and_a_plan_that_cannot_is_refused():
    small = Resources(2, 10**9, 1)
    assert planned(10**6, small, width=4000).peak_bytes(1) <= 10**9
    with pytest.raises(InputError, match=r"need [\d.]+ GB on a worker .* limit of 1 GB"):
        planned(10**6, small, block_rows=500_000)
    with pytest.raises(InputError, match="more memory"):
        planned(10**6, Resources(2, 10**8, 1))


@given(seed=st.integers(0, 999), keys=st.integers(1, 40), blocks=st.integers(1, 12))
def test_a_shuffle_covers_every_row_once_in_parts_of_bounded_size(seed, keys, blocks):
    random = np.random.default_rng(seed)
    counts = np.array(
        [np.bincount(random.zipf(1.5, 20) % keys, minlength=keys) for _ in range(blocks)]
    )
    with mock.patch.object(shuffle, "_FAN_OUT", 3):
        passes = shuffle.plan_shuffle(counts, 30)
    for parts in passes:
        covered = np.zeros_like(counts)
        for part in parts:
            covered[np.ix_(part.blocks, part.keys)] += counts[np.ix_(part.blocks, part.keys)]
            assert 0 < counts[np.ix_(part.blocks, part.keys)].sum() <= 30
        np.testing.assert_array_equal(covered, counts)
        assert np.bincount([n for part in parts for n in part.inputs]).max() <= 3
    assert {len(part.keys) for part in passes[-1]} == {1}


@given(st.lists(st.integers(-1, 2**31 - 2), max_size=6) | st.integers(0, 999).map(range))
def test_codes_travel_unchanged_and_row_numbers_in_few_bytes(values):
    groups = np.array(values, np.int32)
    codes = Codes(np.zeros_like(groups), groups, np.zeros((len(groups), 0), np.int32))
    sent = pickle.dumps(codes)
    assert len(sent) < 500
    for received, own in zip(pickle.loads(sent), codes, strict=True):
        np.testing.assert_array_equal(received, own, strict=True)
