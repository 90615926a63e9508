"""Holds BLAS to one thread while tasks use it, since Dask already runs a task on each core.

In most builds the number of threads belongs to the process, and a `threadpool_limits` in each of
two tasks that overlap could leave it at 1. So the first task in lowers it, and the last one out
restores it.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (Numba multiplies with SciPy's BLAS, which must be loaded first)
from threadpoolctl import LibController, ThreadpoolController

_lock, _tasks = threading.Lock(), 0
_lowered: list[tuple[LibController, int]] = []  # each with the number that it had


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS calls from this thread use no other, unless another thread's limit is in force."""
    global _tasks
    with ExitStack() as undo:
        undo.callback(_leave)
        with _lock:
            _tasks += 1
            for library in _libraries():
                if (before := library.num_threads or 1) > 1 and _set(library, 1):
                    if _is_per_thread(library):
                        undo.callback(_set, library, before)
                    else:
                        _lowered.append((library, before))
        yield


def _leave() -> None:
    global _tasks
    with _lock:
        _tasks = max(0, _tasks - 1)
        while _lowered and not _tasks:
            library, before = _lowered.pop()
            if library.num_threads == 1:  # Else someone has chosen another number since.
                _set(library, before)


def _set(library: LibController, threads: int) -> bool:
    """Whether it took effect. threadpoolctl lets only one thread at a time control OpenBLAS."""
    library.set_num_threads(threads)
    if library.internal_api == "openblas":
        library.clear_controlling_thread()
    return bool(library.num_threads == threads)


def _is_per_thread(library: LibController) -> bool:
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp")
    return bool(library.internal_api == "mkl")


@cache
def _libraries() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _after_fork() -> None:
    """A forked process inherits the limit, but none of the tasks that would lift it."""
    global _lock, _tasks
    _lock, _tasks = threading.Lock(), 0
    _leave()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
