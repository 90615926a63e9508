"""Inputs on which a cell's bounds have nothing to spare, and proof that the tests notice."""

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist

from bregdask._kernels.cells.cells import make_cells
from bregdask._kernels.cells.search import improve
from bregdask._kernels.cells.tree import count_reaching, fit_tree, leaves_of, reaching
from bregdask._kernels.metrics import Euclidean, Manhattan
from bregdask._kernels.topk import TopK


def on_a_line(width):
    """Evenly spaced along a slanted line, so that the ball and the edge both touch a neighbour."""
    return np.arange(300.0)[:, None] * np.random.default_rng(width).normal(size=width)


def cells_of(x, manhattan=False):
    rows = np.arange(len(x), dtype=np.int32)
    return make_cells(Manhattan() if manhattan else Euclidean(), x, 0 * rows, rows, 20)


def is_exact(x, manhattan, change=lambda cells: cells):
    block = cells_of(x, manhattan)
    rdists = cdist(x, x, "cityblock") if manhattan else oracle.squared_distances(x, x)
    best = TopK.empty(len(x), 1)
    improve(block, block._replace(cells=change(block.cells)), best, np.full(len(x), np.inf))
    answer, order = oracle.leave_one_out(rdists, 1), block.source_rows.rows
    return np.array_equal(best.neighbor, answer.neighbor[order]) and np.array_equal(
        best.ties, answer.tied.sum(axis=1)[order]
    )


@pytest.mark.parametrize("width", [1, 3, 100, 1024])
@pytest.mark.parametrize("unit", [1, 2.0**-480, 2.0**480])
@pytest.mark.parametrize("manhattan", [False, True])
def test_neighbours_that_touch_a_bound_are_found(width, unit, manhattan):
    assert is_exact(on_a_line(width) * unit, manhattan)
    assert is_exact(np.sign(on_a_line(width)[1]) * np.arange(300.0)[:, None] * unit, manhattan)


@pytest.mark.parametrize("unit", [1e-300, 1e152, 1e154, 1e285])
def test_manhattan_distances_whose_squares_overflow_or_underflow_prune_nothing_wrongly(unit):
    x = np.random.default_rng(0).normal(size=(300, 3))
    assert is_exact(x * unit, True)
    assert is_exact(np.vstack([x, x[:30] * unit]), True)


@pytest.mark.parametrize(
    "change",
    [
        lambda cells: cells._replace(
            radii=cells.radii * 0.999,
            words=cells.words / np.float32(0.999),
            bias=cells.bias / np.float32(0.999) ** 2,
        ),
        lambda cells: cells._replace(words=cells.words * np.float32(0.999)),
        lambda cells: cells._replace(bias=cells.bias - np.float32(1e-4)),
        lambda cells: cells._replace(boxes=cells.boxes * 0.999 + cells.boxes[:, :1] * 0.001),
    ],
    ids=["ball", "edge", "screen", "box"],
)
def test_a_bound_made_too_tight_loses_a_neighbour(change):
    assert not is_exact(on_a_line(3), False, change)


@pytest.mark.parametrize("width", [1, 30])
def test_a_leaf_is_reached_exactly_when_a_plane_is_within_the_threshold(width):
    x = on_a_line(width)[:299]  # an odd count, so that the plane goes through a row
    tree, step = fit_tree(x, 2), (x[1] ** 2).sum()
    leaves = leaves_of(tree, x)
    other = 1 - leaves[149]
    (beside,) = [row for row in (148, 150) if leaves[row] == other]
    for threshold, reached in ((step, True), (step * 0.999, False)):
        one = cells_of(x[[beside]]).cells, np.array([threshold])
        assert (reaching(tree, leaves[149], *one)[0] >= 0) == reached
        assert count_reaching(tree, *one)[leaves[149]] == reached


@pytest.mark.parametrize("k", [2, 15, 16, 17, 48, 49])
@pytest.mark.parametrize("side", [9, 10**4])
def test_first_lists_of_any_length_keep_the_order_of_tied_rows(k, side):
    random = np.random.default_rng(k)
    x = np.unique(random.integers(side, size=(400, 3)), axis=0)
    x = random.permutation(np.vstack([x, x[:3]])) * 0.1  # Ties differ in their last bits.
    rows, labels = (
        np.arange(len(x), dtype=np.int32),
        random.integers(2, size=len(x), dtype=np.int32),
    )
    block, best = make_cells(Euclidean(), x, labels, rows, 150), TopK.empty(len(x), k)

    improve(block, block, best, np.full(len(block.cells.vectors), np.inf))

    answer, order = oracle.leave_one_out(oracle.squared_distances(x, x), k), block.source_rows.rows
    np.testing.assert_array_equal(best.neighbor, answer.neighbor[order])
    np.testing.assert_array_equal(best.ties, answer.tied.sum(axis=1)[order])
    alike = answer.tied & (labels[:, None] == labels)
    np.testing.assert_array_equal(best.ties_correct, alike.sum(axis=1)[order])
