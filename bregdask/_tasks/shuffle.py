"""Moving rows between blocks by a key, in passes that each leave a checkpoint.

A pass divides each range of keys into a few smaller ones. A block is `split` into a section for
each of those, and a task reads only its own, so a pass reads every row once.
Since the rows of each key in each block are known, no task makes a block that is too large.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bregdask._tasks.checkpoints import Arrays, Checkpoints, Handle, fetch
from bregdask._tasks.graphs import for_each, task
from bregdask._tasks.rows import chunked

_FAN_OUT = 32
Finish = Callable[[list[Arrays]], Arrays]  # makes a block of the rows taken from each input


class Part(NamedTuple):
    """A block after a pass. It has the rows with these keys from these of the first blocks."""

    keys: range
    blocks: range
    inputs: list[int]  # the parts of the pass before that they come from


def _narrower(keys: range) -> list[range]:
    return chunked(keys.start, keys.stop, -(-len(keys) // _FAN_OUT))


def split(keys: range, block: Arrays) -> Arrays:
    """A block with a `key` column, as a shuffle takes it. Rows with other keys are dropped."""
    sections, key = _narrower(keys), block["key"].astype(np.int64) - keys.start
    inside = (key >= 0) & (key < len(keys))
    section = np.where(inside, key // len(sections[0]), len(sections)).astype(np.uint8)
    order, ends = np.argsort(section, kind="stable"), np.bincount(section).cumsum().tolist()
    return {"counts": np.bincount(key[inside], minlength=len(keys))} | {
        f"{own.start}:{name}": column.take(order[start:stop], axis=0)
        for own, start, stop in zip(sections, [0, *ends], ends, strict=False)
        for name, column in block.items()
        if start < stop
    }


def count_keys(block: Any) -> np.ndarray:
    """The rows with each key, in a block that is split."""
    return fetch(block, "counts")["counts"].copy()


def counts_of(blocks: Sequence[Handle]) -> np.ndarray:
    """As (block, key)."""
    return np.array(for_each("count", count_keys, [[block] for block in blocks]))


def plan_shuffle(counts: np.ndarray, most: int) -> list[list[Part]]:
    """The parts of each pass, given the rows by (block, key). Each of the last has one key.

    A key's rows keep their order. They are cut into several parts if there are more than `most`.
    """
    parts = [Part(range(counts.shape[1]), range(n, n + 1), []) for n in range(len(counts))]
    totals = np.pad(counts.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    passes: list[list[Part]] = []
    while not passes or any(len(part.keys) > 1 for part in parts):
        by_keys: dict[range, list[int]] = {}
        for number, part in enumerate(parts):
            by_keys.setdefault(part.keys, []).append(number)
        made: list[Part] = []
        for wide, numbers in by_keys.items():
            for keys in _narrower(wide):
                before = (totals[:, keys.stop] - totals[:, keys.start]).tolist()  # by first block
                for number in numbers:
                    blocks = parts[number].blocks
                    if before[blocks.stop] == before[blocks.start]:
                        continue
                    if made and made[-1].keys == keys:
                        joined = range(made[-1].blocks.start, blocks.stop)
                        if before[joined.stop] - before[joined.start] <= most:
                            made[-1] = Part(keys, joined, [*made[-1].inputs, number])
                            continue
                    made.append(Part(keys, blocks, [number]))
        passes.append(parts := made)
    return passes


def shuffle(
    name: str,
    blocks: Callable[[], Sequence[Handle]],
    passes: list[list[Part]],
    finish: Callable[[Part], Finish],
    checkpoints: Checkpoints,
) -> list[Handle]:
    """The last pass's parts, each made by `finish`, saved as `name`.

    `blocks` gives the first ones, each `split` by all the keys. It is not called if an interrupted
    run got further.
    """
    names = [*(f"{name}-pass-{count}" for count in range(1, len(passes))), name]
    saved = checkpoints.names()
    done = max((count for count, own in enumerate(names, 1) if own in saved), default=0)
    handles = (checkpoints.load(names[done - 1]) or []) if done else blocks()
    for number, parts in enumerate(passes[done:], done):
        ends = [finish(part) if parts is passes[-1] else None for part in parts]
        handles = checkpoints.save(
            names[number],
            [
                task(
                    "shuffle", partial(_gather, part.keys, end), *(handles[n] for n in part.inputs)
                )
                for part, end in zip(parts, ends, strict=True)
            ],
        )
        if number:
            checkpoints.discard(names[number - 1])
    return list(handles)


def _gather(keys: range, finish: Finish | None, *blocks: Any) -> Arrays:
    prefix = f"{keys.start}:"
    sections = (fetch(block, prefix) for block in blocks)
    taken = [{name.removeprefix(prefix): each[name] for name in each} for each in sections]
    return split(keys, joined(taken)) if finish is None else finish(taken)


def joined(chunks: list[Arrays]) -> Arrays:
    """Empties the chunks as it goes, so that no column is held twice for long."""
    return {name: np.concatenate([each.pop(name) for each in chunks]) for name in list(chunks[0])}
