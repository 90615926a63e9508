"""Which screens this process uses: the best that its CPU runs, unless a setting names others."""

import os
from functools import cache

from bregdask._errors import InputError, suggest
from bregdask._kernels.jit import cpu_features
from bregdask._kernels.screens import amx, arm, x86
from bregdask._kernels.screens.backend import Backend, byte_products, less_gap, multiply_add

SETTING = "BREGDASK_KERNEL"
# 255 * 127 * 8192 < 2**28, which leaves the int32 accumulators room for the biases.
WIDEST_INT8 = 8192
# BLAS has no absolute differences, but LLVM gives any CPU a tile of them.
_PORTABLE = Backend("blas", manhattan=Backend("gaps", frozenset(), less_gap, 4, 2, 4, pace=4))
# Best first. A kernel is the back ends that it tries on a tile, in order, and has the first's name.
KERNELS = {chain[0].name: chain for chain in (*x86.KERNELS, *arm.KERNELS, (_PORTABLE,))}
BACKENDS = {name: chain[0] for name, chain in KERNELS.items()}
# Cells are stored in this tile's layout, so it is the same on every CPU. LLVM fits it to each.
_CELL_GAPS = Backend("cell-gaps", frozenset(), less_gap, 6, 1, 16)
CELL_TILE = Backend("cells", frozenset(), multiply_add, 6, 1, 16, manhattan=_CELL_GAPS)
# Bytes that every int8 back end can multiply, and a step for a CPU that has none.
ANY_INT8 = Backend("bytes", frozenset(), byte_products, lanes=8, levels=90, pace=8)
# Every back end that a tile can be compiled for.
TILES = BACKENDS | {b.manhattan.name: b.manhattan for b in BACKENDS.values() if b.manhattan}
TILES |= {b.name: b for b in (CELL_TILE, _CELL_GAPS, ANY_INT8)}


@cache
def available() -> list[str]:
    """The kernels that Numba can compile for this CPU, best first."""
    present = cpu_features() | amx.features() | arm.features()
    return [name for name, backend in BACKENDS.items() if backend.needs <= present]


def choose(width: int) -> list[Backend]:
    """The screens for vectors of this width."""
    name = os.environ.get(SETTING) or available()[0]
    if name not in available():
        choices = suggest(name, available())
        raise InputError(f"{SETTING}={name} is not a kernel that this CPU runs. {choices}")
    if width < BACKENDS[name].narrowest:
        name = available()[available().index(name) + 1]
    return [backend for backend in KERNELS[name] if not backend.levels or width <= WIDEST_INT8]


def choose_for_bytes(width: int = 1) -> Backend:
    """The back end for bytes where they lie. By default, for one pair of vectors at a time."""
    usable = available()[available().index(choose(width)[0].name) :]
    return next((b for b in map(BACKENDS.get, usable) if b and b.levels and b.depth == 1), ANY_INT8)
