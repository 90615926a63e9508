"""Checkpoints: the blocks that one Dask graph leaves for the next."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import dask
import numpy as np
from dask.delayed import Delayed

from bregdask._tasks.graphs import compute, persist
from bregdask._tasks.resources import current_client

Arrays = dict[str, np.ndarray]
# An argument for a task. Dask delivers a Delayed; a function is called by the task that needs the
# block, so that Dask never holds it or sends it between workers.
Handle = Delayed | Callable[[], Arrays]


class Stored(partial):
    """A handle that also takes a prefix, and then reads only the arrays that have it."""


def fetch(block: Arrays | Callable[[], Arrays], prefix: str = "") -> Arrays:
    """Inside a task, the block behind a handle. It is shared, and must not be changed.

    With a prefix, only the arrays whose names start with it.
    """
    if isinstance(block, Stored):
        return block(prefix)
    arrays = block() if callable(block) else block
    # Numba would compile each kernel again for arrays that arrived read-only.
    names = (name for name in arrays if name.startswith(prefix))
    return {name: np.require(arrays[name], requirements=["C", "W"]) for name in names}


class Checkpoints(Protocol):
    """Holds named lists of blocks. Each block is a dict of numeric arrays, perhaps empty ones.

    A name is made of letters, digits and hyphens. Each is kept once, whole or not at all.
    """

    def save(self, name: str, blocks: Sequence[Delayed]) -> list[Handle]:
        """Compute the blocks and hold them. The handles returned have no history behind them."""

    def load(self, name: str) -> list[Handle] | None:
        """Handles to what this run or an interrupted one kept under the name."""

    def names(self) -> set[str]:
        """Every name that `load` would find."""

    def discard(self, name: str) -> None:
        """Let go of the blocks, if there are any."""

    def get(self, name: str) -> Any:
        """What this run or an interrupted one has `put` under the name, or None."""

    def put(self, name: str, value: Any) -> None:
        """Keep a small JSON value."""


class MemoryCheckpoints:
    """Blocks persisted by Dask, in this process or on the cluster's workers."""

    def __init__(self) -> None:
        self._blocks: dict[str, list[Handle]] = {}
        self._values: dict[str, Any] = {}

    def save(self, name: str, blocks: Sequence[Delayed]) -> list[Handle]:
        self._blocks[name] = list(persist(*blocks))
        if current_client():  # It persists in the background, and would get every round at once.
            compute(*map(dask.delayed(len), self._blocks[name]))
        return self._blocks[name]

    def load(self, name: str) -> list[Handle] | None:
        return self._blocks.get(name)

    def names(self) -> set[str]:
        return set(self._blocks)

    def discard(self, name: str) -> None:
        self._blocks.pop(name, None)

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def put(self, name: str, value: Any) -> None:
        self._values[name] = value
