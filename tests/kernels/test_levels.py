"""Crowded tiles go on to finer screens, where that repays packing them again."""

import hooks
import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist

from bregdask._kernels.blocks import make_block
from bregdask._kernels.metrics import Euclidean
from bregdask._kernels.nearest import nearest_in_block
from bregdask._kernels.screens import cpu
from bregdask._kernels.screens.choice import choose


@pytest.mark.skipif(len(choose(32)) == 1, reason="this kernel has no int8 screen")
@pytest.mark.parametrize(("crowd", "screens"), [(120, 1), (1500, 2)])
def test_blocks_are_packed_again_only_for_a_large_crowd(crowd, screens, monkeypatch):
    x = np.random.default_rng(0).normal(size=(2000, 32))
    x[:crowd] = 5 + 1e-3 * x[:crowd]  # alike in int8
    used, real = set(), cpu.pack
    monkeypatch.setattr(cpu, "pack", lambda *given: used.add(given[-1].name) or real(*given))
    rows = np.arange(2000, dtype=np.int32)

    best = nearest_in_block(Euclidean(), make_block(x, 0 * rows, rows), None, 1)

    assert len(used) == screens
    values = np.vstack([oracle.squared_distances(part, x) for part in np.split(x, 20)])
    np.fill_diagonal(values, np.inf)
    np.testing.assert_array_equal(best.neighbor[:, 0], values.argmin(axis=1))


@pytest.mark.skipif(len(choose(32)) == 1, reason="this kernel has no int8 screen")
@pytest.mark.parametrize("queries", [False, True])
def test_crowds_too_tight_for_float32_are_screened_about_their_own_centres(queries):
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 16))
    x[:3600] = x[np.arange(3600) % 2] + 1e-5 * x[:3600]
    rows, asked = np.arange(4000, dtype=np.int32), slice(None, None, 3 if queries else 1)
    whole = make_block(x, 0 * rows, rows // 3)
    part = make_block(x[asked].copy(), 0 * rows[asked], rows[asked] // 3) if queries else whole

    with hooks.calls("candidates") as offers:
        best = nearest_in_block(Euclidean(), part, whole if queries else None, 2)

    values = cdist(x[asked], x, "sqeuclidean")
    values[rows[asked, None] // 3 == rows // 3] = np.inf
    np.testing.assert_array_equal(best.neighbor[:, 0], values.argmin(axis=1))
    np.testing.assert_allclose(best.rdist, np.sort(np.partition(values, 1)[:, :2]), 1e-12)
    assert sum(len(given[1]) for given, _ in offers) < (values < 1e-6).sum() / 2
