"""Checkpoints that outlive a run. Workers write and read the blocks; the client lists them."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from uuid import uuid4

from dask.delayed import Delayed

from bregdask._errors import TransientError
from bregdask._runtime.faults import retried
from bregdask._runtime.output.blocks import DamagedBlockError, read_block, write_block
from bregdask._store import copies, paths
from bregdask._tasks.checkpoints import Handle, Stored
from bregdask._tasks.graphs import consume

T = TypeVar("T")
INDEX = "index.json"

logger = logging.getLogger("bregdask")


class StoredCheckpoints:
    """A checkpoint counts as saved once the index lists it. The index is replaced atomically.

    Each attempt to save gets a new folder, so a task that outlives its run overwrites nothing.
    `guard` is called before each change, and raises if this run may no longer make one.
    """

    def __init__(self, url: str, guard: Callable[[], None]) -> None:
        self._url, self._guard = url, guard
        index = paths.read_json(f"{url}/{INDEX}") or {"kept": {}, "values": {}}
        self._kept: dict[str, tuple[str, int]] = index["kept"]
        self._values: dict[str, Any] = index["values"]
        paths.makedirs(url)
        for stray in paths.listdir(url) - {INDEX} - {folder for folder, _ in self._kept.values()}:
            paths.remove(f"{url}/{stray}")

    def save(self, name: str, blocks: Sequence[Delayed]) -> list[Handle]:
        folder = f"{name}.{uuid4().hex[:12]}"
        paths.makedirs(f"{self._url}/{folder}")
        consume(f"keep-{folder}", write_block, blocks, self._urls(folder, len(blocks)))
        self._kept[name] = (folder, len(blocks))
        self._save()
        return self._handles(name)

    def load(self, name: str) -> list[Handle] | None:
        return self._handles(name) if name in self._kept else None

    def names(self) -> set[str]:
        return set(self._kept)

    def discard(self, name: str) -> None:
        if name in self._kept:
            folder, _ = self._kept.pop(name)
            self._save()
            paths.remove(f"{self._url}/{folder}")

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def put(self, name: str, value: Any) -> None:
        self._values[name] = value
        self._save()

    def with_repair(self, work: Callable[[], T]) -> T:
        """Do the work, and do it again without any checkpoint that proves to be damaged."""
        dropped: set[str] = set()
        while True:
            try:
                return work()
            except DamagedBlockError as error:
                (url,) = error.args
            name = url.split("/")[-2].partition(".")[0]
            if _readable(url):
                raise TransientError(
                    f"A worker could not read {url}, which is sound from here. Check that every "
                    "worker sees the output, and run the same command again to resume."
                )
            self.discard(name)
            if name in dropped:
                raise TransientError(
                    f"Checkpoint {url} was lost or damaged twice in one run. Check the storage, "
                    "and run the same command again to resume."
                )
            dropped.add(name)
            logger.warning("Checkpoint %s is missing or damaged, and is made again.", url)

    def _urls(self, folder: str, count: int) -> list[str]:
        return [f"{self._url}/{folder}/{number}" for number in range(count)]

    def _handles(self, name: str) -> list[Handle]:
        return [Stored(read_block, url) for url in self._urls(*self._kept[name])]

    @retried
    def _save(self) -> None:
        self._guard()
        paths.write_json(f"{self._url}/{INDEX}", {"kept": self._kept, "values": self._values})


def _readable(url: str) -> bool:
    copies.forget(url)
    try:
        read_block(url)
    except DamagedBlockError:
        return False
    return True
