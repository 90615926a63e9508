"""What the cost model makes of searches that are too large to run here."""

import numpy as np
import pytest

from bregdask._kernels.cells.trial import Estimate
from bregdask._metrics.catalogue import resolve
from bregdask._neighbors.brute import rounds
from bregdask._neighbors.costs import pair_cycles
from bregdask._neighbors.index import Index
from bregdask._neighbors.plan import Plan
from bregdask._neighbors.pruned.strategy import Pruned
from bregdask._neighbors.strategy import choose
from bregdask._tasks.context import Context
from bregdask._tasks.resources import Resources
from bregdask._tasks.rows import LabelledRows, Rows

EUCLIDEAN = resolve("euclidean")


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(Resources, "current", lambda: Resources(2, 10**10, 1))


def search(rows, width, k=1, queries=None, block_rows=None, stored=False, **how):
    sample = LabelledRows.of(Rows.of(np.random.default_rng(0).normal(size=(300, width))))
    context = Context(block_rows=block_rows, dry=stored)
    return Index(EUCLIDEAN, sample).search(None, k, context, shape=(rows, queries), **how)


def chosen(planned, *among):
    return choose(planned, among)[0].name


def test_wide_vectors_get_a_trial_only_before_a_long_search():
    assert Pruned(search(60_000, 50)).offers()
    assert not Pruned(search(60_000, 784)).offers()
    assert Pruned(search(1_000_000, 784, stored=True)).offers()
    assert not Pruned(search(1_000_000, 784)).offers()  # Three copies would not fit in memory.


@pytest.mark.parametrize(("k", "strategy"), [(1, "brute"), (50, "pruned")])
def test_cells_may_cost_more_where_longer_lists_must_be_kept_in_order(k, strategy):
    trial = Estimate(30_000 * pair_cycles(EUCLIDEAN.metric, 51) + 20_000, 1000)
    assert chosen(search(60_000, 50, k, cache={Pruned: trial}), "brute", "pruned") == strategy


@pytest.mark.parametrize(
    ("changes", "strategy"),
    [
        ({}, "large-k"),
        ({"k": 10}, "brute"),
        ({"queries": 100}, "brute"),
        ({"block_rows": 64}, "brute"),
        ({"rows": 10**8, "block_rows": None}, "brute"),
    ],
)
def test_large_k_is_for_long_lists_of_many_queries_among_rows_that_fit(changes, strategy):
    usual = {"rows": 20_000, "width": 63, "k": 1000, "block_rows": 5000}
    assert chosen(search(**usual | changes), "brute", "large-k") == strategy


def test_a_large_batch_stays_in_this_process_only_if_its_cells_prune():
    def strategy(width, queries):
        index = Index(EUCLIDEAN, LabelledRows.of(Rows.of(random.normal(size=(20_000, width)))))
        index.hold(10, Context())
        return choose(index.search(None, 10, Context(), shape=(20_000, queries)))[0].name

    random = np.random.default_rng(0)
    assert strategy(2, 100_000) == strategy(128, 10) == "memory-pruned"
    assert strategy(128, 100_000) == "brute"


def test_rounds_shrink_to_a_minute_when_tasks_prove_slow(monkeypatch):
    clock, sizes = [0], []
    monkeypatch.setattr(rounds, "monotonic", lambda: clock[0])

    def work(step):
        sizes.append(len(step.pairs))
        clock[0] += 20 * len(step.pairs) / 2

    rounds.Rounds(search(30, 1, stored=True), Plan(30, None, 1, 1, True, 1, 2)).run(work)
    assert sizes[0] == 30
    assert max(sizes[1:]) == 6
    assert sum(sizes) == 30 * 31 // 2
