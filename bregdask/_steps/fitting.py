"""Fitting transforms and whitenings to a gallery, in pieces of a size that no cluster changes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np

from bregdask._errors import InputError
from bregdask._measures import whitening
from bregdask._measures.whitening import Whitening
from bregdask._search.rows import Rows, read, reduce_in_order, task
from bregdask._transforms.statistics import Extent, Sums, by_rank, by_sums, ranked_rows
from bregdask._transforms.transform import Transform

# Some transforms, and which rows to fit them on.
Request = tuple[Sequence[str], np.ndarray]


def fit_transforms(
    rows: Rows, labels: np.ndarray, requests: Sequence[Request]
) -> list[dict[str, Transform]]:
    """Each request's transforms by name, from two passes over the rows for all of them together."""
    if any("within-class" in names for names, _ in requests):
        _require_narrow(rows)

    def summed(works: list[Callable[..., Any]]) -> Any:
        parts = []
        for span in rows.pieces():
            part = slice(span.start, span.stop)
            chosen = [mask[part] for _, mask in requests]
            parts.append(
                task("fit", partial(_each, works, chosen, labels[part]), rows.source(span))
            )
        return reduce_in_order("add-statistics", _added, parts)

    extents = summed([_extent] * len(requests)).compute()
    each = list(zip(requests, extents, strict=True))
    sums = summed([partial(Sums.of, names, extent) for (names, _), extent in each])
    fits = []
    for number, ((names, mask), extent) in enumerate(each):
        fits.append({n: task("fit", partial(_fitted, n, extent, number), sums) for n in names})
        if "rank" in names:
            positions = rows.positions[mask][ranked_rows(extent.rows, rows.width)]
            sample = replace(rows, positions=positions).source(range(len(positions)))
            fits[-1]["rank"] = task("fit", partial(_ranked, extent), sample)
    return dask.compute(fits)[0]


def _each(
    works: list[Callable[..., Any]], masks: list[np.ndarray], labels: np.ndarray, source: Any
) -> list[Any]:
    x = np.asarray(read(source), np.float64, order="C")
    return [work(x[mask], labels[mask]) for work, mask in zip(works, masks, strict=True)]


def _extent(x: np.ndarray, labels: np.ndarray) -> Extent:
    return Extent.of(x)


def _added(first: list[Any], second: list[Any]) -> list[Any]:
    return [a.plus(b) for a, b in zip(first, second, strict=True)]


def _fitted(name: str, extent: Extent, number: int, sums: list[Sums]) -> Transform:
    return by_sums(name, extent, sums[number])


def _ranked(extent: Extent, source: Any) -> Transform:
    return by_rank(extent, read(source))


def fit_whitening(rows: Rows) -> Whitening:
    _require_narrow(rows)
    parts = rows.map("moments", whitening.moments, rows.pieces())
    fit = whitening.whitening(reduce_in_order("pool-moments", whitening.pooled, parts).compute())
    if not fit.matrix.size:
        raise InputError(
            "Every feature is constant, so there is nothing to whiten. Check the data."
        )
    return fit


def _require_narrow(rows: Rows) -> None:
    if rows.width > whitening.MAX_FEATURES:
        raise InputError(
            f"There are {rows.width:,} features, and whitening takes up to "
            f"{whitening.MAX_FEATURES:,}. Reduce them first, or use another measure or transform."
        )
