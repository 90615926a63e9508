"""The nearest class means. In leave-one-out, a sample's own group is taken out of every mean.

What is left of a class is summed from its other rows. Subtracting from its total would cancel, and
leave the rounding of the sample's own values in the mean that it is compared with.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bregdask._errors import InputError, format_size, option
from bregdask._kernels.blocks import groups_in, keys_of, labels_in
from bregdask._kernels.dense import all_rdists
from bregdask._kernels.others import sums_of_others
from bregdask._kernels.ties import round_all
from bregdask._kernels.topk import TopK
from bregdask._metrics.measure import Measure
from bregdask._metrics.rules import violations
from bregdask._neighbors.found import Found
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context
from bregdask._tasks.graphs import reduce_in_order, task
from bregdask._tasks.rows import LabelledRows, Rows, read

_MOST_SUM_BYTES = 2**28
_CHUNK = 2**18  # reduced distances at a time


class Sums(NamedTuple):
    """The rows that have each code: how many, and their sum."""

    codes: np.ndarray
    counts: np.ndarray
    totals: np.ndarray


def sums_by(rows: Rows, codes: np.ndarray) -> Sums:
    """Summed in chunks of a fixed size, so the result does not depend on blocks or workers."""
    if (size := len(np.unique(codes)) * rows.width * 8) > _MOST_SUM_BYTES:
        raise InputError(
            f"The means of so many classes or groups take {format_size(size)}, and the limit is "
            f"{format_size(_MOST_SUM_BYTES)}. Use {option('classifier', 'knn')}, or fewer groups."
        )
    return reduce_in_order("add-sums", _add, _sums_of_chunks(rows, codes)).compute()


def _sums_of_chunks(rows: Rows, codes: np.ndarray) -> list[Any]:
    return [
        task("sum-rows", partial(_sums_of, codes[chunk.start : chunk.stop]), rows.source(chunk))
        for chunk in rows.chunks()
    ]


def _sums_of(codes: np.ndarray, source: Any) -> Sums:
    return _grouped(Sums(codes, np.ones(len(codes), np.int64), read(source).astype(np.float64)))


def _add(a: Any, b: Any) -> Sums:
    return _grouped(Sums(*map(np.concatenate, zip(a, b, strict=True))))


def _grouped(sums: Sums) -> Sums:
    order = np.argsort(sums.codes, kind="stable")
    codes, starts = np.unique(sums.codes[order], return_index=True)
    return Sums(codes, *(np.add.reduceat(part[order], starts) for part in sums[1:]))


def _nothing(sums: Any) -> Sums:
    return Sums(sums.codes, np.zeros_like(sums.counts), np.zeros_like(sums.totals))


def _outside_each(parts: list[Any]) -> list[Any]:
    """For each part, a task for the sums of its codes over all the other parts, along a tree."""
    if len(parts) == 1:
        return [task("no-sums", _nothing, parts[0])]
    pairs = [parts[n : n + 2] for n in range(0, len(parts), 2)]
    joined = [task("add-sums", _add, *pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return [
        task("other-sums", _outside_one, outside, *order) if len(pair) == 2 else outside
        for pair, outside in zip(pairs, _outside_each(joined), strict=True)
        for order in (pair, pair[::-1])[: len(pair)]
    ]


def _outside_one(outside_both: Any, own: Any, sibling: Any) -> Sums:
    outside = _add(outside_both, sibling)
    return Sums(*(array[np.searchsorted(outside.codes, own.codes)] for array in outside))


def _rest_of_class(cells: Sums, outside: Sums) -> Sums:
    """For each cell (a group's rows of one class), its class's other cells and what is outside."""
    classes = np.searchsorted(outside.codes, labels_in(cells.codes))
    counts = outside.counts.copy()
    np.add.at(counts, classes, cells.counts)
    totals = sums_of_others(np.ascontiguousarray(cells.totals), classes, outside.totals)
    return Sums(cells.codes, counts[classes] - cells.counts, totals)


class ClassMeans:
    """The reference set's class sums and, for grouped leave-one-out, those without each group."""

    def __init__(
        self, reference: LabelledRows, queries: LabelledRows | None, *, grouped: bool
    ) -> None:
        self.classes = sums_by(reference.rows, reference.labels)
        self._queries = queries or reference
        self._alone = queries is None and not grouped
        self._rests = None
        if grouped:
            cells = sums_by(reference.rows, keys_of(reference.groups, reference.labels))
            self._rests = _rest_of_class(cells, _nothing(self.classes))

    def nearest(self, tag: str, measure: Measure, k: int, context: Context) -> Found:
        queries, classes = self._queries, self.classes
        means = classes.totals / classes.counts[:, None]
        for violation in violations([measure.rules], means)[0]:
            raise InputError(
                f"{measure.name} is undefined on a class mean, which {violation.rule.problem}. "
                f"{violation.rule.remedy}."
            )
        chunks = queries.rows.chunks()
        outsides = [None] * len(chunks)
        if self._alone:
            outsides = _outside_each(_sums_of_chunks(queries.rows, queries.labels))
        blocks = []
        for chunk, outside in zip(chunks, outsides, strict=True):
            part = slice(chunk.start, chunk.stop)
            labels, groups = queries.labels[part], queries.groups[part]
            rests = self._rests
            if rests is not None:
                needed = np.isin(groups_in(rests.codes), groups)
                rests = Sums(*(array[needed] for array in rests))
            work = partial(_nearest, measure, classes, rests, labels, groups, k)
            blocks.append(task("nearest-mean", work, queries.rows.source(chunk), outside))
        name, checkpoints = f"{tag}-found", context.checkpoints
        found = checkpoints.load(name) or context.monitor.stage(
            f"compare with the means under {measure.name}", lambda: checkpoints.save(name, blocks)
        )
        return Found(found, chunks, k)


def _nearest(
    measure: Measure,
    classes: Sums,
    rests: Sums | None,
    labels: np.ndarray,
    groups: np.ndarray,
    k: int,
    source: Any,
    outside: Any,
) -> Arrays:
    x = read(source)
    if outside is not None:  # each row is the only member of its group
        codes = keys_of(groups, labels)
        cells = Sums(codes, np.ones(len(x), np.int64), x.astype(np.float64))
        rests = _rest_of_class(cells, outside)
    vectors = measure.vectors(x)
    means = measure.vectors(classes.totals / classes.counts[:, None])
    others = None if rests is None else _Remainders(measure, classes, rests)
    parts, step = [], max(1, _CHUNK // len(means))
    for start in range(0, len(x), step):
        part = slice(start, start + step)
        values = all_rdists(measure.metric, vectors[part], means)
        if others is not None:
            others.replace(values, vectors[part], groups[part])
        parts.append(_rank(values, classes.codes == labels[part, None], k))
    return dict(zip(TopK._fields, map(np.concatenate, zip(*parts, strict=True)), strict=True))


class _Remainders:
    """For each cell, the mean of the rest of that class."""

    def __init__(self, measure: Measure, classes: Sums, rests: Sums) -> None:
        self._metric, self._groups = measure.metric, groups_in(rests.codes)
        self._classes = np.searchsorted(classes.codes, labels_in(rests.codes))
        means = rests.totals / np.maximum(rests.counts, 1)[:, None]
        # Where nothing is left, or the measure is undefined on it, the class is no candidate.
        self._defined = rests.counts > 0
        for violation in violations([measure.rules], means)[0]:
            self._defined[violation.rows] = False
        whole = classes.totals[:1] / classes.counts[0]
        self._vectors = measure.vectors(np.where(self._defined[:, None], means, whole))

    def replace(self, values: np.ndarray, vectors: np.ndarray, groups: np.ndarray) -> None:
        first, last = (np.searchsorted(self._groups, groups, side) for side in ("left", "right"))
        counts = last - first
        rows = np.repeat(np.arange(len(groups), dtype=np.int32), counts)
        cells = (np.arange(len(rows)) + (last - counts.cumsum())[rows]).astype(np.int32)
        exact = self._metric.exact(vectors, self._vectors, rows, cells, None)
        values[rows, self._classes[cells]] = np.where(self._defined[cells], exact, np.inf)


def _rank(values: np.ndarray, own: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
    keys = round_all(values.flatten()).reshape(values.shape)
    order = np.argsort(keys, axis=1, kind="stable")[:, :k]
    rdist = np.take_along_axis(values, order, axis=1)
    tied = (keys == keys.min(axis=1, keepdims=True)) & np.isfinite(keys)
    return rdist, np.where(np.isinf(rdist), -1, order), tied.sum(1), (tied & own).sum(1)
