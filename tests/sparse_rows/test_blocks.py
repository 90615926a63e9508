"""Two sparse blocks give the neighbours, ties and bits of their dense forms, by either loop."""

import numpy as np
import oracle
import pytest
from scipy.sparse import csr_array

from bregdask._kernels.blocks import make_block
from bregdask._kernels.close import pairs_within
from bregdask._kernels.dense import all_rdists
from bregdask._kernels.nearest import Operand, nearest_in_block, search_pair
from bregdask._kernels.sparse import operands, search
from bregdask._kernels.topk import TopK
from bregdask._metrics.catalogue import resolve, sparse_names
from bregdask._metrics.rules import defined_rows

VALUES = {
    "ones": lambda random, shape: np.ones(shape),
    "counts": lambda random, shape: random.geometric(0.6, shape).astype(float),
    "cancelling": lambda random, shape: random.choice([-2.0, -1, 1, 2], shape),
    "signed": lambda random, shape: random.normal(size=shape),
    "near-equal": lambda random, shape: (
        1 + random.normal(size=shape) * 10.0 ** -random.integers(5, 16)
    ),
    "tiny": lambda random, shape: random.random(shape) * 10.0 ** -random.choice([5, 8, 160]),
    "any-scale": lambda random, shape: (
        random.normal(size=shape) * 10.0 ** random.integers(-170, 140, (shape[0], 1))
    ),
}


def drawn(random, measure, values):
    """Rows with common and rare features, or only rare ones. Some are empty, and some repeat."""
    rows, width = random.integers(20, 260), random.choice([3, 17, 64, 301])
    chance = random.choice([1, 2, 6]) / width * np.ones(width)
    if random.random() < 0.6:
        chance = random.permutation(random.uniform(0.2, 1) / np.arange(1, width + 1))
    x = (random.random((rows, width)) < chance) * VALUES[values](random, (rows, width))
    x[random.integers(rows, size=rows // 8)] = x[random.integers(rows, size=rows // 8)]
    x = np.vstack([np.abs(x) if measure.name == "hellinger" else x + 0.0, np.eye(3, width)])
    return x[defined_rows(measure.rules, x)]


def case(name, values, seed, monkeypatch):
    random, measure = np.random.default_rng([seed, *map(ord, name + values)]), resolve(name)
    monkeypatch.setattr(search, "_SWEPT_DENSITY", (0, np.inf)[seed % 2])
    monkeypatch.setattr(search, "_SWEPT_SLOTS", 64)
    monkeypatch.setattr(search, "_BATCH", 100)
    monkeypatch.setattr(operands, "_FEW", random.choice([0, 64]))
    x = drawn(random, measure, values)
    dense, sparse = measure.vectors(x), measure.vectors(csr_array(x))
    assert (sparse.toarray() + 0.0).tobytes() == (dense + 0.0).tobytes()
    groups = np.arange(len(x)) if random.random() < 0.5 else random.integers(4, size=len(x))
    codes = random.integers(3, size=len(x)).astype(np.int32), groups.astype(np.int32)
    return random, measure.metric, sparse, all_rdists(measure.metric, dense, dense), codes


def block(vectors, codes, run):
    part = slice(run.start, run.stop)
    return make_block(vectors[part], *(each[part] for each in codes))


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("name", sparse_names())
@pytest.mark.sweep
def test_blocks_find_the_neighbours_of_a_dense_brute_force(name, values, monkeypatch):
    for seed in range(6):
        random, metric, vectors, exact, codes = case(name, values, seed, monkeypatch)
        (labels, groups), k = codes, random.choice([1, 1, 3, 10, 100])
        cut, best = random.integers(1, len(exact)), TopK.empty(len(exact), k)
        a, b = (
            Operand(block(vectors, codes, run), run, TopK(*(x[run.start : run.stop] for x in best)))
            for run in (range(cut), range(cut, len(exact)))
        )
        across = [(a, b)] if seed < 4 else [(a, b._replace(best=None)), (b, a._replace(best=None))]
        for pair in [(a, None), *across, (b, None)]:
            for update, side in zip(search_pair(metric, *pair), pair, strict=False):
                update.merge_into(side.best)
        answer = oracle.rank(exact, k, groups[:, None] == groups)
        deepest = min(k, len(exact))
        np.testing.assert_array_equal(best.neighbor[:, :deepest], answer.neighbor)
        np.testing.assert_array_equal(best.rdist[:, :deepest], answer.rdist)
        np.testing.assert_array_equal(best.ties, answer.tied.sum(axis=1))
        alike = answer.tied & (labels[:, None] == labels)
        np.testing.assert_array_equal(best.ties_correct, alike.sum(axis=1))


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("name", sparse_names())
def test_blocks_find_the_close_pairs_of_a_dense_brute_force(name, values, monkeypatch):
    for seed in range(4):
        random, metric, vectors, exact, codes = case(name, values, seed, monkeypatch)
        threshold, cut = random.choice(exact.ravel()), len(exact) // 2
        if seed < 2:
            threshold = np.quantile(exact, 0.03, method="lower")
        a, b = (block(vectors, codes, run) for run in (range(cut), range(cut, len(exact))))
        found = []
        for pair, firsts in [((a, None), (0, 0)), ((a, b), (0, cut)), ((b, None), (cut, cut))]:
            for i, j, _ in pairs_within(metric, *pair, threshold):
                found += np.sort(np.column_stack([i, j]) + firsts).tolist()
        close = (exact <= threshold) & (codes[1][:, None] != codes[1])
        assert sorted(found) == np.argwhere(np.triu(close)).tolist()


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "jaccard"])
def test_a_tightened_bound_on_the_common_features_loses_pairs(name, monkeypatch):
    """The rows are equal in their common features, so Cauchy-Schwarz is an equality."""
    rows, measure, sizes = 300, resolve(name), operands._sizes
    each = np.arange(rows, dtype=np.int32)
    vectors = measure.vectors(csr_array(np.hstack([np.ones((rows, 8)), np.eye(rows)])))
    threshold = -8 / 10 if name == "jaccard" else 2.0

    def pairs():
        found = pairs_within(measure.metric, make_block(vectors, each, each), None, threshold)
        return sum(len(i) for i, _, _ in found)

    assert pairs() == rows * (rows - 1) // 2
    monkeypatch.setattr(operands, "_sizes", lambda *x: np.multiply(sizes(*x), [[1], [0.999]]))
    assert pairs() == 0


def scored_pairs(monkeypatch):
    scored, exact = [], operands.SparsePair.exact
    monkeypatch.setattr(
        operands.SparsePair, "exact", lambda self, i, j: scored.append(len(i)) or exact(self, i, j)
    )
    return scored


@pytest.mark.parametrize("name", sparse_names())
def test_rows_that_share_no_feature_are_counted_without_being_scored(name, monkeypatch):
    rows, measure, scored = 3000, resolve(name), scored_pairs(monkeypatch)
    each = np.arange(rows, dtype=np.int32)
    vectors = measure.vectors(csr_array((np.ones(rows), (each, each))))
    best = nearest_in_block(measure.metric, make_block(vectors, each % 2, each), None, 3)
    assert best.neighbor[[0, 2, -1]].tolist() == [[1, 2, 3], [0, 1, 3], [0, 1, 2]]
    assert (set(best.ties), set(best.ties_correct)) == ({rows - 1}, {rows // 2 - 1})
    assert sum(scored) == 3 * rows
