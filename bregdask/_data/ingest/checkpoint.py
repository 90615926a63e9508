"""How far a long ingest has come, so that an interrupted one need not start again."""

import json
import time
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from bregdask._store import paths

SECONDS_BETWEEN_SAVES = 10.0


class IngestCheckpoint:
    """One file, replaced atomically. It holds only while the sources have the same `stamps`.

    `guard` raises if this run may no longer write.
    """

    def __init__(self, url: str, stamps: Any, guard: Callable[[], None]) -> None:
        self._url, self._stamps, self.guard = url, stamps, guard
        self._saved = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._saved >= SECONDS_BETWEEN_SAVES

    def save(self, state: dict[str, Any]) -> None:
        """`state` is JSON, but for arrays of numbers."""
        arrays: dict[str, Any] = {}

        def set_aside(array: np.ndarray) -> dict[str, str]:
            arrays[name := str(len(arrays))] = array
            return {"\0array": name}

        text = json.dumps([self._stamps, state], default=set_aside)
        self.guard()
        with paths.atomic_write(self._url) as file:
            np.savez(file, state=np.frombuffer(text.encode(), np.uint8), **arrays)
        self._saved = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        filesystem, path = paths.resolve(self._url)
        try:
            with filesystem.open(path, "rb") as file, np.load(file) as saved:
                stamps, state = json.loads(
                    saved["state"].tobytes(),
                    object_hook=lambda each: saved[each["\0array"]] if "\0array" in each else each,
                )
        except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
            return None
        return state if stamps == self._stamps else None

    def discard(self) -> None:
        paths.remove(self._url)
