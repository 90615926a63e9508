"""How kernels are compiled: without the GIL, without Python's checks, and as seldom as can be.

The private parts of Numba that we rely on are reached through this module and `cache.py`.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any, NamedTuple

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target

from bregdask._kernels.cache import Cache


class _Kernel(CPUDispatcher):
    _cache: Cache

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Numba would compile it again for each constant that another kernel passes."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)

    def compile(self, sig: Any) -> Any:
        with global_compiler_lock, ExitStack() as self._cache.held:
            return super().compile(sig)

    def __reduce__(self) -> Any:
        """By name. A copy on a worker would have no cache."""
        return self.py_func.__qualname__


class _Helper(_Kernel):
    """Only for other kernels to call, which spares it the code that unpacks Python's objects."""

    def __call__(self, *arguments: Any) -> Any:
        return self.py_func(*arguments)


def _compiled(kind: type[_Kernel], function: Callable[..., Any], **options: Any) -> Any:
    usual = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = kind(function, targetoptions=usual | options)
    dispatcher._cache = Cache(function)
    return dispatcher


# Values that decide an order must be the same on every CPU, so there is no fastmath here.
kernel = partial(_compiled, _Kernel)
helper = partial(_compiled, _Helper, no_cpython_wrapper=True)
inlined = partial(helper, forceinline=True)
# For helpers of inner loops that take many arrays and make none: no references are counted.
borrowing = partial(inlined, _nrt=False)
# Sums inside a bound may be taken in any order, since its margin covers every order.
_ANY_ORDER = {"reassoc", "nsz"}
bound_kernel = partial(kernel, fastmath=_ANY_ORDER)
bound_helper = partial(helper, fastmath=_ANY_ORDER)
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
