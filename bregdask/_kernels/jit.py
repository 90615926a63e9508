"""How kernels are compiled: cached on disk, without the GIL, and without Python's checks.

Every private part of Numba that we rely on is reached through this module.
"""

import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import ir
from numba import extending, njit, types
from numba.core import caching, cgutils
from numba.core.registry import cpu_target

_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
).digest()
_QUIET_SECONDS = 20  # for which one message covers the kernels that follow

logger = logging.getLogger("bregdask.compiling")


class _InstalledLocator(caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        """Numba would pass over a folder that it cannot write to, even to read from it."""


class _InstalledCache(caching.FunctionCache):
    """The `__pycache__` beside the source, which an image may have filled when it was built."""

    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes: Any = (_InstalledLocator,)


class _Cache(caching.NullCache):
    """Numba's cache, and then the installed one. A kernel that cannot be saved still runs."""

    _quiet_until = 0.0

    def __init__(self, function: Callable[..., Any]) -> None:
        self._caches: list[Any] = [_InstalledCache(function)]
        with suppress(RuntimeError):  # No folder is writable.
            self._caches.insert(0, caching.FunctionCache(function))
        # Numba notices edits only in a function's own file, so the stamp covers them all.
        for index in (cache._cache_file for cache in self._caches):
            index._source_stamp = index._source_stamp, _SOURCES

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for cache in self._caches:
            with suppress(OSError):
                if (found := cache.load_overload(sig, target_context)) is not None:
                    return found
        if time.monotonic() >= _Cache._quiet_until:
            logger.info(
                "Compiling code for this CPU, which can take a minute. Later runs reuse it."
            )
        _Cache._quiet_until = time.monotonic() + _QUIET_SECONDS
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        _Cache._quiet_until = time.monotonic() + _QUIET_SECONDS
        with suppress(OSError):
            self._caches[0].save_overload(sig, cres)


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher: Any = njit(nogil=True, error_model="numpy", **options)(function)
    dispatcher._cache = _Cache(function)
    return dispatcher


# Values that decide an order must be the same on every CPU, so there is no fastmath here.
kernel = _compiled
# Sums inside a bound may be taken in any order, since its margin covers every order.
_ANY_ORDER = {"reassoc", "nsz"}
bound_kernel = partial(_compiled, fastmath=_ANY_ORDER)
inlined = partial(_compiled, forceinline=True)
# For helpers of inner loops that take many arrays and make none: no references are counted.
# Python cannot call them.
borrowing = partial(inlined, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
borrowing_bound = partial(borrowing, fastmath=_ANY_ORDER)


def intrinsic(result: types.Type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let kernels call a function that emits LLVM code. They leave out its builder.

    It gets integers as int64, an array as a pointer to its data, and a back end's tag as its type.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            values = list(arguments)
            for n, kind in enumerate(signature.args):
                if isinstance(kind, types.Array):
                    data = context.make_array(kind)(context, builder, values[n]).data
                    values[n] = kind if isinstance(kind.dtype, types.Record) else data
            return emit(builder, *values)

        @wraps(emit)
        def typed(typing: Any, *kinds: types.Type) -> Any:
            return result(*map(_as_int64, kinds)), generate

        return extending.intrinsic(typed)

    return decorate


def _as_int64(kind: types.Type) -> types.Type:
    if isinstance(kind, types.BaseTuple):
        return types.UniTuple(types.int64, len(kind))
    return types.int64 if isinstance(kind, types.Integer) else kind


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Emit a call to an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def absolute(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Emit |x| for a float, or a vector of them."""
    vector = isinstance(x.type, ir.VectorType)
    kind = f"v{x.type.count}{x.type.element.intrinsic_name}" if vector else x.type.intrinsic_name
    return call(builder, f"llvm.fabs.{kind}", x.type, x)


class Target(NamedTuple):
    """What Numba compiles for, in LLVM's names."""

    triple: str
    cpu: str
    features: str


def target() -> Target:
    return Target(*cpu_target.target_context.codegen().magic_tuple())


def on_arm() -> bool:
    return target().triple.startswith(("aarch64", "arm64"))


def cpu_features() -> set[str]:
    """LLVM's names for the features of the CPU that Numba compiles for."""
    return {feature[1:] for feature in target().features.split(",") if feature.startswith("+")}


def enable(builder: ir.IRBuilder, feature: str) -> None:
    """Let the function being built use a CPU feature, even if LLVM has not found it.

    Its callers do not gain the feature, so the function must not be `inlined`.
    """
    attributes, key = builder.function.attributes, '"target-features"='
    before = next((each for each in attributes if each.startswith(key)), "")
    listed = (before.removeprefix(key).strip('"') or target().features).split(",")
    features = dict.fromkeys([*filter(None, listed), f"+{feature}"])
    attributes.discard(before)
    attributes.update([f'{key}"{",".join(features)}"'])  # `add` refuses an attribute with a value
