"""The score of every pair of rows, or of the pairs that reach a threshold."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from bregdask._compute.selection import Selection
from bregdask._compute.study import Study, study
from bregdask._errors import InputError
from bregdask._io.schema import build
from bregdask._measures.catalogue import Spec, resolve
from bregdask._measures.measure import Measure
from bregdask._options import MAX_PAIRS, Invalid
from bregdask._search.context import Context
from bregdask._search.pairs import find_pairs
from bregdask._search.rows import concatenated, spans

_STORED_ROWS = 2048  # a block of scores is then a chunk of 34 MB
_MEMORY_ROWS = 4096  # larger blocks are quicker to join
_BLOCK_BYTES = 2**25  # of vectors


def _settle(
    features: xr.Dataset,
    other: xr.Dataset | None,
    measure: Measure,
    invalid: Invalid,
    context: Context,
) -> tuple[Study, dict[str, Any]]:
    """`features` are the queries, and `other` is the gallery."""
    gallery, queries = (features, None) if other is None else (other, features)
    settled = study([measure], gallery, queries, invalid, context)
    return settled, settled.variables() | {
        "other": settled.gallery.column("sample"),
        "higher_is_closer": measure.higher_is_closer,
    }


def pairwise(
    features: xr.Dataset,
    other: xr.Dataset | None,
    *,
    measure: Spec,
    taps: Sequence[float] | None = None,
    invalid: Invalid = "error",
    context: Context,
) -> xr.Dataset:
    settled, variables = _settle(features, other, resolve(measure, taps), invalid, context)
    (fitted,) = settled.measures
    width = fitted.width(features.sizes["feature"])
    most = _STORED_ROWS if context.stored else _MEMORY_ROWS
    size = context.block_rows or max(1, min(most, _BLOCK_BYTES // (8 * width)))

    def vectors(side: Selection) -> da.Array:
        """One block of vectors for each run. Their width is not needed, and may be less."""
        runs = spans(0, len(side), size)
        blocks = side.rows.map("map-rows", fitted.vectors, runs)
        return concatenated(blocks, runs, (width,), np.float64)

    gallery = vectors(settled.gallery)
    queries = gallery if other is None else vectors(settled.samples)
    variables["score"] = da.blockwise(
        fitted.dense,
        "ij",
        *(queries, "ic", gallery, "jc"),
        concatenate=True,
        align_arrays=False,
        name=f"scores-{queries.name}-{gallery.name}",
        meta=np.empty((0, 0)),
    )
    return build("pairwise", variables, **settled.attributes(measure=fitted.name))


def close_pairs(
    features: xr.Dataset,
    other: xr.Dataset | None,
    *,
    measure: Spec,
    taps: Sequence[float] | None = None,
    threshold: float,
    max_pairs: int = MAX_PAIRS,
    invalid: Invalid = "error",
    context: Context,
) -> xr.Dataset:
    chosen = resolve(measure, taps)
    low, high = (-1, 1) if chosen.higher_is_closer else (0, np.inf)
    if not low <= threshold <= high:
        raise InputError(
            f"The threshold is {threshold:g}, and {chosen.name} lies between {low} and {high}. "
            f"Give the {'lowest' if chosen.higher_is_closer else 'highest'} score to keep."
        )
    settled, variables = _settle(features, other, chosen, invalid, context)
    variables |= find_pairs(settled.measures[0], *settled.members(), threshold, max_pairs, context)
    return build("pairs", variables, **settled.attributes(measure=chosen.name, threshold=threshold))
