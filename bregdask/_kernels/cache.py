"""Compiled kernels on disk. Processes that share a folder compile each kernel once between them."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import locket
from numba.core import caching
from numba.core.runtime import rtsys

_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
).digest()
_QUIET_SECONDS = 20  # for which one message covers the kernels that follow
_LONGEST_WAIT = 60  # seconds, for another process that may be frozen

logger = logging.getLogger("bregdask.compiling")
listeners: list[Callable[[], None]] = []  # called before a kernel is compiled, if it can be saved


class _InstalledLocator(caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        """Numba would pass over a folder that it cannot write to, even to read from it."""


class _InstalledCache(caching.FunctionCache):
    """The `__pycache__` beside the source, which an image may have filled when it was built."""

    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes: Any = (_InstalledLocator,)


class Cache(caching.NullCache):
    """Numba's cache, and then the installed one. A kernel that cannot be saved still runs."""

    held: ExitStack  # which the dispatcher closes once it has the kernel
    _quiet_until = 0.0

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _caches(self) -> list[Any]:
        caches: list[Any] = [_InstalledCache(self._function)]
        with suppress(RuntimeError):  # No folder is writable.
            caches.insert(0, caching.FunctionCache(self._function))
        # Numba notices edits only in a function's own file, so the stamp covers them all.
        for index in (cache._cache_file for cache in caches):
            index._source_stamp = index._source_stamp, _SOURCES
        return caches

    @property
    def _index(self) -> Any:
        return self._caches[0]._cache_file

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (found := self._load(sig, target_context)) is not None:
            return found
        if time.monotonic() >= Cache._quiet_until:
            logger.warning(
                "Compiling code for this CPU, which can take a minute. Later runs reuse it."
            )
        Cache._quiet_until = time.monotonic() + _QUIET_SECONDS
        for listener in list(listeners) if len(self._caches) > 1 else ():
            listener()
        self.held.enter_context(self._locked(hashlib.sha256(str(sig).encode()).hexdigest()[:12]))
        return self._load(sig, target_context)

    def save_overload(self, sig: Any, cres: Any) -> None:
        Cache._quiet_until = time.monotonic() + _QUIET_SECONDS
        with suppress(OSError), self._locked("index"):
            # Numba lists a file before it writes it, so one from older sources would be loaded.
            if not self._index._load_index():
                index = Path(self._index._index_path)
                for old in index.parent.glob(f"{index.stem}.*.nbc"):
                    old.unlink()
            self._caches[0].save_overload(sig, cres)

    def _load(self, sig: Any, target_context: Any) -> Any:
        """Numba's own `load_overload` would first import all that it needs to compile."""
        rtsys.initialize(target_context)
        for cache in self._caches:
            with suppress(OSError):
                if (found := cache._load_overload(sig, target_context)) is not None:
                    return found
        return None

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError, locket.LockError):
                path = f"{self._index._index_path}.{name}.lock"
                stack.enter_context(locket.lock_file(path, timeout=_LONGEST_WAIT))
            yield
