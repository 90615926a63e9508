"""The inverted file's scan gives what integer arithmetic in NumPy gives, on every CPU."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from bregdask._kernels.ivf.quantizer import Centroids
from bregdask._kernels.ivf.ranking import GAP_UNIT, NO_CELL
from bregdask._kernels.ivf.scan import InvertedLists, Probes, Shortlists


@pytest.mark.parametrize(
    ("width", "levels", "places", "floor"),
    [(4, 1, 1, -(2**31)), (12, 2, 8, -(2**31)), (260, 90, 19, 0), (8192, 90, 300, -(2**31))],
)
def test_a_shortlist_has_the_closest_codes_of_the_probed_cells(
    kernel, width, levels, places, floor
):
    random, rows, cells = np.random.default_rng(width), 150, 9
    codes, queries = random.integers(-levels, levels + 1, (2, rows, width), np.int8)
    codes[0] = queries[0] = levels
    bias, homes = random.integers(-9, 9, rows), random.integers(1, cells, (2, rows))
    groups, own = random.integers(5, size=(2, rows), dtype=np.int32)
    probes = random.random((rows, cells)).argsort(axis=1)[:, :5].astype(np.uint16)
    probes[::7, 2] = NO_CELL

    found = Shortlists(queries, own, places, floor)
    for part in (homes >= 4, homes < 4):
        at = np.nonzero(part)[1]
        lists = InvertedLists.of(homes[part], codes[at], bias[at], groups[at], at)
        found.scan(lists, Probes.of(probes, cells))

    closeness = queries.astype(float) @ codes.T.astype(float) + bias
    met = (probes[:, :, None, None] == homes).any(axis=(1, 2))
    allowed = met & (own[:, None] != groups) & (closeness >= floor)
    for query, listed in enumerate(found.positions):
        best = sorted(np.flatnonzero(allowed[query]), key=lambda n: -closeness[query, n])[:places]
        assert listed.tolist() == best + [-1] * (places - len(best))
        assert found.closeness[query, : len(best)].tolist() == closeness[query, best].tolist()


@pytest.mark.parametrize("places", [1, 5, 12])
def test_a_tie_that_fills_a_shortlist_goes_on_in_the_spare_places(places):
    """Codes have from 1 to 36 copies, which are met in any order and twice each."""
    random, cells = np.random.default_rng(places), 6
    distinct = random.integers(-9, 10, (36, 8), np.int8)
    codes = random.permutation(distinct.repeat(np.arange(1, 37), axis=0))
    queries = np.vstack([distinct, random.integers(-9, 10, (64, 8), np.int8)])
    bias, at = -np.sum(codes.astype(int) ** 2, axis=1) // 2, np.tile(np.arange(len(codes)), 2)
    lists = InvertedLists.of(random.integers(cells, size=len(at)), codes[at], bias[at], at, at)

    found = Shortlists(queries, np.full(100, -1, np.int32), places, -(2**31), spare=24 - places)
    found.scan(lists, Probes.of(np.tile(np.arange(cells, dtype=np.uint16), (100, 1)), cells))

    closeness = queries.astype(int) @ codes.T + bias
    ties = np.sum(closeness == closeness.max(axis=1, keepdims=True), axis=1)
    np.testing.assert_array_equal(found.overflowing, ties >= 24)
    i, j = found.pairs(ties < 24)
    for query, count in enumerate(np.where(ties < 24, np.maximum(ties, places), 0)):
        assert j[i == query].tolist() == np.argsort(-closeness[query], stable=True)[:count].tolist()


@pytest.mark.parametrize(("cells", "count"), [(3, 48), (9, 9), (48, 48), (700, 8), (700, 48)])
def test_a_ranking_starts_with_the_nearest_cells_and_has_their_relative_gaps(cells, count):
    random = np.random.default_rng(cells)
    centroids, codes = (2 * random.integers(-40, 40, (n, 12), np.int8) for n in (cells, 5000))
    ranking = Centroids.at(centroids).ranking(codes, count)

    squares = cdist(codes, centroids, "sqeuclidean")
    nearest = np.argsort(squares, stable=True)[:, :count]
    squares, listed = np.take_along_axis(squares, nearest, 1), ranking.cells != NO_CELL
    np.testing.assert_array_equal(ranking.cells[listed], nearest[listed])
    gaps = np.minimum((squares / squares[:, :1] - 1) * GAP_UNIT, 2**16 - 2)
    np.testing.assert_allclose(ranking.gaps[listed], gaps[listed], atol=1)
    assert (listed[:, 1:] <= listed[:, :-1]).all()
    assert listed[:, :8].all()
    assert listed.all() if count >= cells else listed.mean() > 0.95
