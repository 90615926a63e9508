"""The inverted file's scan gives what integer arithmetic in NumPy gives, on every CPU."""

import numpy as np
import pytest

from bregdask._kernels.ivf.scan import InvertedLists, Shortlists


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
    probes = random.random((rows, cells)).argsort(axis=1)[:, :5].astype(np.int32)

    found = Shortlists(queries, own, places, floor)
    for part in (homes >= 4, homes < 4):
        at = np.nonzero(part)[1]
        found.scan(InvertedLists.of(homes[part], codes[at], bias[at], groups[at], at), probes)

    closeness = queries.astype(float) @ codes.T.astype(float) + bias
    met = (probes[:, :, None, None] == homes).any(axis=(1, 2))
    allowed = met & (own[:, None] != groups) & (closeness >= floor)
    for query, listed in enumerate(found.positions):
        best = sorted(np.flatnonzero(allowed[query]), key=lambda n: -closeness[query, n])[:places]
        assert listed.tolist() == best + [-1] * (places - len(best))
        assert found.closeness[query, : len(best)].tolist() == closeness[query, best].tolist()
