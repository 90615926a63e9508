"""Every lane of a register tile holds its own pair's sum, from the words as they are packed."""

import numpy as np
import pytest
from llvmlite import ir
from numba import njit
from scipy.spatial.distance import cdist

from bregdask._kernels import jit
from bregdask._kernels.screens import amx, arm, choice
from bregdask._kernels.screens.pack import PANEL, Points, as_rows, interleave, pack
from bregdask._kernels.screens.tile import begin_tiles, end_tiles, tile_values

FUSED = [name for name, backend in choice.BACKENDS.items() if backend.step]
GAPS = sorted({choice.BACKENDS[name].manhattan.name for name in FUSED})


def in_plain_code(builder, name, result, *operands):
    """What Arm's manual says that an instruction does, for a CPU that lacks it."""
    instruction, wide = name.split(".")[3], ir.VectorType(ir.IntType(32), 16)
    if instruction == "uabd":
        x, y = operands
        return builder.select(
            builder.icmp_unsigned(">", x, y), builder.sub(x, y), builder.sub(y, x)
        )
    total, extend = operands[0], builder.zext if instruction == "udot" else builder.sext
    x, y = (extend(operand, wide) for operand in operands[1:])
    # For each lane of the result, the first byte that it takes from each operand.
    starts = [[0, 0, 8, 8], [0, 8, 0, 8]] if instruction == "smmla" else [[0, 4, 8, 12]] * 2
    for byte in range(8 if instruction == "smmla" else 4):
        factors = (
            builder.shuffle_vector(vector, vector, result([first + byte for first in firsts]))
            for vector, firsts in zip((x, y), starts, strict=True)
        )
        total = builder.add(total, builder.mul(*factors))
    return total


@pytest.fixture(params=FUSED + GAPS)
def backend(request, monkeypatch):
    backend = choice.TILES[request.param]
    if backend.needs <= jit.cpu_features() | amx.features() | arm.features():
        return backend
    if "neon" not in backend.needs:
        pytest.skip(f"this machine cannot run {backend.name}")
    monkeypatch.setattr(arm, "call", in_plain_code)
    monkeypatch.setattr(arm, "enable", lambda builder, feature: None)
    return backend


def packed(values, backend):
    """Whole numbers, as they are. Bytes above 127 wrap round, and keep their bits."""
    signed = values.astype(np.uint8).view(np.int8) if backend.levels else values
    zeros, sizes = np.zeros(PANEL), np.full(PANEL, backend.levels or 1.0)
    points = Points(signed.astype(float), 0, np.zeros(values.shape[1]), zeros, False)
    return pack(points, np.arange(PANEL, dtype=np.int32), sizes, backend)


def test_a_tile_holds_the_exact_sum_of_each_pair(backend):
    @njit
    def run(tag, a, b, steps, out, stride):
        begin_tiles(tag)
        tile_values(tag, a, b, steps, out, stride)
        end_tiles(tag)

    random, gaps, top = np.random.default_rng(0), backend.name in GAPS, backend.levels or 100
    low = 0 if gaps else -top
    for width in (1, 8, 12, 37, 64, 130):
        x, y = random.integers(low, top + 1, size=(2, PANEL, width))
        x[-2:], y[-2:] = [[low], [top]], [[low], [top]]
        biases = random.integers(-1000, 1000, size=(2, PANEL)).astype(backend.word)
        rows, columns = as_rows(packed(x, backend), backend), packed(y, backend)
        words, steps = (rows.words, interleave(columns, backend)), rows.words.shape[1]
        i, j = PANEL - backend.rows, PANEL - backend.columns
        edges = (
            (each.ctypes.data + 4 * slot * steps, bias.ctypes.data + 4 * slot, 0, 0)
            for each, bias, slot in zip(words, biases, (i, j), strict=True)
        )
        found = np.empty((backend.rows, backend.columns), backend.word)
        run(backend.tag, *edges, steps, found.ctypes.data, backend.columns)

        sums = -cdist(x[i:], y[j:], "cityblock") if gaps else x[i:] @ y[j:].T
        expected = sums + (biases[0] + rows.total)[i:, None] + biases[1, j:]
        np.testing.assert_array_equal(found, expected)
