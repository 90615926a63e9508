"""Making Dask tasks, and computing them on no more threads than the caller allows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import dask
from dask.delayed import Delayed

from bregdask._tasks.resources import THREADS, current_client


def task(name: str, work: Callable[..., Any], *inputs: Any) -> Any:
    """A Dask task. Constants go in a `partial`, where Dask neither hashes nor searches them."""
    return dask.delayed(work, pure=False)(*inputs, dask_key_name=f"{name}-{uuid4().hex}")


def shared(constant: Any) -> Delayed:
    """A large constant that many tasks take, which a cluster then sends to each worker once."""
    return task("constant", partial(_identity, constant))


def _identity(value: Any) -> Any:
    return value


def reduce_in_order(name: str, combine: Callable[[Any, Any], Any], parts: Sequence[Any]) -> Any:
    """One task that combines the parts along a fixed tree."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [*(task(name, combine, a, b) for a, b in pairs), *parts[len(parts) // 2 * 2 :]]
    return parts[0]


def compute(*lazy: Any) -> tuple[Any, ...]:
    return dask.compute(*lazy, **limit())


def persist(*lazy: Any) -> tuple[Any, ...]:
    return dask.persist(*lazy, **limit())


def limit() -> dict[str, Any]:
    """Dask's keywords for the caller's limit on threads. A Dask client takes precedence."""
    return {"num_workers": THREADS.get()} if THREADS.get() and not current_client() else {}
