"""How kernels are compiled: cached on disk, without the GIL, and without Python's checks.

Every private part of Numba that we rely on is reached through this module.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import extending, njit
from numba.core import cgutils
from numba.core.registry import cpu_target

_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
).digest()


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Numba notices edits only in a function's own file, so the cache is stamped with them all."""
    dispatcher: Any = njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    index = dispatcher._cache._cache_file
    index._source_stamp = index._source_stamp, _SOURCES
    return dispatcher


# Values that decide an order must be the same on every CPU, so there is no fastmath here.
kernel = _compiled
# Sums inside a bound may be taken in any order, since its margin covers every order.
bound_kernel = partial(_compiled, fastmath={"reassoc", "nsz"})
inlined = partial(_compiled, forceinline=True)
# Emits LLVM code. Its callers leave out the first argument, which a type checker cannot know.
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Emit a call to an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def absolute(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Emit |x| for a float, or a vector of them."""
    vector = isinstance(x.type, ir.VectorType)
    kind = f"v{x.type.count}{x.type.element.intrinsic_name}" if vector else x.type.intrinsic_name
    return call(builder, f"llvm.fabs.{kind}", x.type, x)


def cpu_features() -> set[str]:
    """LLVM's names for the features of the CPU that Numba compiles for."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return {feature[1:] for feature in features.split(",") if feature.startswith("+")}
