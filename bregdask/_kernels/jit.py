"""How kernels are compiled: cached on disk, without the GIL, and without Python's checks."""

from collections.abc import Callable
from typing import Any

from numba import extending, njit

_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy"}

# Values that decide an order must be the same on every CPU, so there is no fastmath here.
kernel = njit(**_OPTIONS)
# Sums inside a bound may be taken in any order, since its margin covers every order.
bound_kernel = njit(**_OPTIONS, fastmath={"reassoc", "nsz"})
inlined = njit(**_OPTIONS, forceinline=True)
# Emits LLVM code. Its callers leave out the first argument, which a type checker cannot know.
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic
