"""Copies of files from an object store on this machine's disk, so that each is fetched once.

The content behind a URL must never change. The copies have no names, so none outlives the process.
"""

import mmap
import shutil
import tempfile
import threading
import time
from contextlib import suppress
from typing import IO, NamedTuple

import dask
import numpy as np

IDLE_SECONDS = 600.0  # after which a copy is deleted
_MOST_FILES = 128  # each stays open
_SHARE = 1 / 3  # of the space that is still free


class _Copy(NamedTuple):
    file: IO[bytes]
    size: int
    used: float


_copies: dict[str, _Copy] = {}  # the least recently used first
_lock = threading.RLock()
_sweeping = threading.Lock()


def get(url: str) -> np.ndarray | None:
    with _lock:
        if (copy := _copies.pop(url, None)) is None:
            return None
        _copies[url] = copy._replace(used=time.monotonic())
        return np.frombuffer(mmap.mmap(copy.file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)


def put(url: str, content: np.ndarray) -> None:
    """Without room for a copy, the file is fetched again when it is needed."""
    with suppress(OSError):
        folder = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        room = shutil.disk_usage(folder).free * _SHARE - len(content)
        if room < 0:
            return
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        file.write(content.data)
        file.flush()
        with _lock:
            forget(url)
            while len(_copies) >= _MOST_FILES or sum(c.size for c in _copies.values()) > room:
                forget(next(iter(_copies)))
            _copies[url] = _Copy(file, len(content), time.monotonic())
            if _sweeping.acquire(blocking=False):
                threading.Thread(target=_sweep, name="copies", daemon=True).start()


def forget(url: str) -> None:
    with _lock:
        if copy := _copies.pop(url, None):
            copy.file.close()


def _sweep() -> None:
    while True:
        time.sleep(IDLE_SECONDS / 10)
        with _lock:
            for url in [u for u, c in _copies.items() if time.monotonic() - c.used > IDLE_SECONDS]:
                forget(url)
            if not _copies:
                return _sweeping.release()
