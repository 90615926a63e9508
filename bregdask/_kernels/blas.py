"""Holds BLAS to one thread while tasks use it, since Dask already runs a task on each core.

In most builds the number of threads belongs to the process, so the first task in lowers it and the
last one out restores it. A plain `threadpool_limits` would leave it at 1 in three ways:

- threadpoolctl ignores a change from any thread but the one that made the first, while that one
  lives. So each change is made by a thread of its own, which then ends.
- If someone else's limit is in force as the first task starts, restoring it would bring it back
  after its end. So only what was lowered here is restored, and only if it is still 1.
- If someone else's limit starts while tasks run, it would save the 1 and restore it after they
  end. So threadpoolctl is made to report the number from before, for as long as tasks run.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (Numba multiplies with SciPy's BLAS, which must be loaded first)
from threadpoolctl import LibController, ThreadpoolController


class _SharedLimit:
    """The limit on the libraries whose setting belongs to the process."""

    def __init__(self, libraries: list[LibController]) -> None:
        self._libraries = libraries
        self._lock, self._users = threading.Lock(), 0
        self._before: dict[str, int] = {}  # by the path of each library that was lowered
        self._getters = {type(each): type(each).get_num_threads for each in libraries}
        for kind in self._getters:
            kind.get_num_threads = lambda library: self._reported(library)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_users)

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                _in_own_thread(self._lower)
            self._users += 1

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            self._users = max(0, self._users - 1)
            if self._users == 0 and self._before:
                _in_own_thread(self._restore)

    def _actual(self, library: LibController) -> int:
        return int(self._getters[type(library)](library) or 1)

    def _reported(self, library: LibController) -> int:
        with self._lock:
            actual = self._actual(library)
            return self._before.get(library.filepath, 1) if actual == 1 else actual

    def _lower(self) -> None:
        for library in self._libraries:
            if (before := self._actual(library)) > 1:
                library.set_num_threads(1)
                if self._actual(library) == 1:
                    self._before[library.filepath] = before

    def _restore(self) -> None:
        for library in self._libraries:
            if (before := self._before.pop(library.filepath, None)) and self._actual(library) == 1:
                library.set_num_threads(before)

    def _forget_users(self) -> None:
        """A forked process inherits the limit, but none of the tasks that would lift it."""
        self._lock, self._users = threading.Lock(), 0
        if self._before:
            _in_own_thread(self._restore)


def _in_own_thread(work: Callable[[], None]) -> None:
    thread = threading.Thread(target=work, name="bregdask-blas-threads")
    thread.start()
    thread.join()


def _is_per_thread(library: LibController) -> bool:
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp")
    return bool(library.internal_api == "mkl")


@cache
def _libraries() -> tuple[_SharedLimit, list[LibController]]:
    """The limit that the process shares, and the libraries with a setting for each thread."""
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    shared = _SharedLimit([each for each in found if not _is_per_thread(each)])
    return shared, list(filter(_is_per_thread, found))


_first_use = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS calls from this thread use no other, unless someone else's limit is in force."""
    with _first_use:
        shared, per_thread = _libraries()
    with shared, ExitStack() as restoring:
        for library in per_thread:
            restoring.callback(library.set_num_threads, library.num_threads)
            library.set_num_threads(1)
        yield
