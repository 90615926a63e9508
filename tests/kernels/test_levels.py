"""Crowded tiles go on to the float32 screen only when there are enough to repay packing for it."""

import numpy as np
import oracle
import pytest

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
