"""A second look at the candidates of sketches: their whole vectors in int8, one pair at a time.

That costs a tenth of a rescoring, so sketches can be narrow and let many pairs through.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from bregdask._kernels.jit import call, cgutils, intrinsic, kernel
from bregdask._kernels.screens.bounds import MARGIN
from bregdask._kernels.screens.choice import ANY_INT8
from bregdask._kernels.screens.pack import PANEL, Points, magnitudes, pack
from bregdask._kernels.screens.tile import backend_of

_NORM, _ERROR, _TOTAL, _SCALE = range(4)  # the columns of `terms`
_STEP = 16  # words; the most that any back end takes at once
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Rounded(NamedTuple):
    """A block's vectors by slot, the same on every CPU."""

    words: np.ndarray
    terms: np.ndarray


class Refinement(NamedTuple):
    tag: np.ndarray  # of the back end that multiplies
    rows: Rounded
    columns: Rounded


def round_whole(vectors: np.ndarray, centre: np.ndarray, order: np.ndarray) -> Rounded:
    points = Points(vectors, 0, centre, np.zeros(len(vectors)), False)
    packed = pack(points, order, magnitudes(points)[order], ANY_INT8)
    words = np.pad(packed.words, ((0, 0), (0, -packed.words.shape[1] % _STEP)))
    total, scale = words.view(np.int8).sum(axis=1, dtype=np.int32), packed.scale.repeat(PANEL)
    return Rounded(words, np.column_stack([packed.norm, packed.error, total, scale]))


@intrinsic(types.int64)
def _dot(builder: ir.IRBuilder, tag: Any, row: Any, column: Any, words: Any, row_total: Any) -> Any:
    """Of the bytes at two addresses."""
    backend = backend_of(tag)
    vector = ir.VectorType(_INT32, backend.lanes)
    shift = ir.VectorType(ir.IntType(8), 4 * backend.lanes)(backend.unsigned_shift)
    assert backend.step is not None
    starts = [builder.inttoptr(address, vector.as_pointer()) for address in (row, column)]
    parts = _STEP // backend.lanes
    totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(parts)]
    with cgutils.for_range(builder, builder.udiv(words, _INT64(_STEP))) as loop:
        for part, total in enumerate(totals):
            index = builder.add(builder.mul(loop.index, _INT64(parts)), _INT64(part))
            x, y = (builder.load(builder.gep(at, [index]), align=4) for at in starts)
            y = builder.bitcast(builder.add(builder.bitcast(y, shift.type), shift), vector)
            builder.store(backend.step(builder, builder.load(total), y, x), total)
    lanes = vector(None)
    for total in totals:
        lanes = builder.add(lanes, builder.load(total))
    dot = call(builder, f"llvm.vector.reduce.add.v{backend.lanes}i32", _INT32, lanes)
    added = builder.mul(row_total, _INT64(backend.unsigned_shift))
    return builder.sub(builder.sext(dot, _INT64), added)


@kernel
def refine(
    refinement: Refinement,
    row_thresholds: np.ndarray,
    column_thresholds: np.ndarray,
    found: np.ndarray,
    start: int,
    stop: int,
) -> int:
    """Drop the pairs in `found[:, start:stop]` that are beyond both thresholds. Returns the end."""
    tag, (row_words, own), (column_words, other) = refinement
    words, count = row_words.shape[1], start
    rows, columns = np.int64(row_words.ctypes.data), np.int64(column_words.ctypes.data)
    for p in range(start, stop):
        i, j = np.uint32(found[0, np.uint32(p)]), np.uint32(found[1, np.uint32(p)])
        at = rows + 4 * words * i, columns + 4 * words * j
        dot = _dot(tag, at[0], at[1], words, np.int64(own[i, _TOTAL]))
        square = (own[i, _NORM] ** 2 + other[j, _NORM] ** 2) * (1 - MARGIN)
        square -= 2 * dot * own[i, _SCALE] * other[j, _SCALE]
        threshold = max(row_thresholds[i], column_thresholds[j], 0.0)
        radius = np.sqrt(threshold) + own[i, _ERROR] + other[j, _ERROR] + 1e-150
        found[0, np.uint32(count)], found[1, np.uint32(count)] = i, j
        count += not (radius * radius * (1 + MARGIN) < square < np.inf)
    return count
