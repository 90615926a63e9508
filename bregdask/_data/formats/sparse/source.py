"""What the readers of sparse rows share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bregdask._data.formats.columns import Columns, Request, assign, is_position
from bregdask._data.formats.rows import Batch, Source
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import Name
from bregdask._store.sparse_array import SparseArray, canonical, check_sparse_width


def assign_sparse(names: Sequence[Name], request: Request, source: str) -> Columns:
    """As `assign`, for any number of columns. They are not listed if all are features."""
    check_sparse_width(len(names), source)
    for name in ("categorical", "missing"):
        if getattr(request.reading, name):
            raise not_for_sparse(name, source)
    specs = [spec for _, spec in request.specs()]
    unnamed = isinstance(names, range) and not any(map(is_position, specs))
    if not specs or (unnamed and request.optional):
        return Columns(names, range(len(names)), {}, {})
    return assign(names, request, source, sparse=True)


def not_for_sparse(name: str, source: str) -> InputError:
    return InputError(
        f"{source} is sparse, and {option(name)} is for tables. Leave it out: a value that is not "
        "stored is 0."
    )


class Stream:
    """The values of a vector that comes in blocks, any number at a time."""

    def __init__(self, blocks: Iterator[np.ndarray]) -> None:
        self._blocks, self._held = blocks, np.empty(0, np.int8)

    def take(self, count: int) -> np.ndarray:
        parts = [self._held] if len(self._held) or not count else []
        while sum(map(len, parts)) < count:
            parts.append(next(self._blocks))
        taken, self._held = np.split(np.concatenate(parts) if parts[1:] else parts[0], [count])
        return taken


def split(x: Any, columns: Columns) -> tuple[SparseArray, dict[str, Any]]:
    """The features of these rows, and the values of each column that has a role."""
    x = canonical(x)
    texts = {role: x[:, [at]].toarray().ravel() for role, at in columns.roles.items()}
    whole = len(columns.positions) == x.shape[1]
    return SparseArray.of(x if whole else x[:, np.array(columns.positions)]), texts


def widen_alike(sources: list[Source]) -> list[Source]:
    """Files that give no width, each with empty columns for the indices that only others have."""
    ranges = [source.index_range for source in sources if source.index_range]
    if len(ranges) < len(sources):
        return sources
    low, high = min(first for first, _ in ranges), max(last for _, last in ranges)
    return [
        replace(
            source,
            columns=replace(source.columns, features=range(1, high - low + 2)),
            batches=partial(_padded, source, first - low, high - last),
            index_range=(low, high),
        )
        for source, (first, last) in zip(sources, ranges, strict=True)
    ]


def _padded(source: Source, before: int, after: int) -> Iterator[Batch]:
    for batch in source.batches():
        yield replace(batch, values=batch.values.padded(before, after))
