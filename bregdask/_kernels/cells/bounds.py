"""Which rows of one cell may have a neighbour in another. docs/exactness.md has the proofs.

A row's *radius* is the distance within which a vector may still matter to it, or -inf if none does.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from bregdask._kernels.cells.cells import LANES, MARGIN, SMALLEST_WORD, TINY
from bregdask._kernels.jit import call, cgutils, inlined, intrinsic


@inlined
def radius_of(threshold: float) -> float:
    return np.sqrt(threshold * (1 + MARGIN) + 1e-310) if threshold >= 0 else -np.inf


@inlined
def float32_error(width: int) -> float:
    """Of a dot product of two rounded vectors of length 1, with room to spare."""
    return (width + 8) * 2.0**-22


@intrinsic
def _project_tile(typing: Any, words: Any, direction: Any, width: Any, out: Any) -> Any:
    """The dot products of one tile's vectors with a direction. The three are addresses."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)
        columns, result = (builder.inttoptr(arguments[n], vector.as_pointer()) for n in (0, 3))
        steps = builder.inttoptr(arguments[1], ir.FloatType().as_pointer())
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, arguments[2]) as loop:
            step = builder.load(builder.gep(steps, [loop.index]))
            step = builder.insert_element(vector(None), step, ir.IntType(32)(0))
            step = builder.shuffle_vector(step, step, ir.VectorType(ir.IntType(32), LANES)(None))
            terms = builder.load(builder.gep(columns, [loop.index]), align=4), step
            name = f"llvm.fmuladd.v{LANES}f32"
            builder.store(call(builder, name, vector, *terms, builder.load(total)), total)
        builder.store(builder.load(total), result, align=4)

    return types.void(*[types.int64] * 4), emit


@inlined
def project(words: int, count: int, direction: np.ndarray, out: np.ndarray) -> None:
    """Of the `count` vectors whose words start at an address."""
    width, at, to = len(direction), np.int64(direction.ctypes.data), np.int64(out.ctypes.data)
    for first in range(0, count, LANES):
        _project_tile(words + 4 * first * width, at, width, to + 4 * first)


@inlined
def set_direction(
    own: np.ndarray, other: np.ndarray, distance: float, direction: np.ndarray
) -> None:
    """The unit step from one centre to the other; zero if they all but coincide."""
    inverse = 1 / distance if distance > TINY else 0.0
    for c in range(len(direction)):
        step = (other[c] - own[c]) * inverse
        direction[c] = step * (abs(step) > SMALLEST_WORD)


@inlined
def slack_between(distance: float, radius: float, other_radius: float, width: int) -> float:
    """Covers all rounding in a length along the line between two centres."""
    return float32_error(width) * (radius + other_radius) + MARGIN * distance + 2 * TINY


@inlined
def outside_ball(
    length: float, along: float, distance: float, ball: float, radius: float, slack: float
) -> bool:
    """Whether a row is farther than `radius` from the ball around the other cell's centre.

    The row lies `length` from its own centre, and `along` the line from there to the other.
    """
    square = (distance * distance + length * length) * (1 - MARGIN) - 2 * distance * (along + slack)
    return (square > (radius + ball + slack) ** 2) | (radius < 0)


@inlined
def before_edge(along: float, edge: float, radius: float, slack: float) -> bool:
    """Whether a row is farther than `radius` from the `edge` at which the other cell begins."""
    return edge - along > radius + slack
