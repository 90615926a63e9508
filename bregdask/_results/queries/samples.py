"""Who is near a sample, and why."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._errors import InputError
from bregdask._results.kept import table_of
from bregdask._results.lookup import heaviest_first, listed, locate, one_measure, take

# From some of a model's rows to the variables `near`, `far` and `compared`, if it has those.
NearFar = Callable[[np.ndarray], Mapping[str, np.ndarray]]


def neighbors_of(
    result: xr.Dataset, samples: Any, measure: str | None, limit: int | None, near_far: NearFar
) -> pd.DataFrame:
    if limit is not None and limit < 0:
        raise InputError(f"limit is {limit}. Give 0 or more, or None for every neighbour.")
    name, dataset = one_measure(result, measure)
    wanted = listed(samples)
    rows = locate(dataset["sample"], wanted)
    if (rows < 0).any():
        first, last = take(dataset["sample"], np.array([0, dataset.sizes["sample"] - 1]))
        raise InputError(
            f"The result has no sample {str(wanted[rows.argmin()])!r}. Give one of its "
            f"{dataset.sizes['sample']:,} ids, such as {str(first)!r} or {str(last)!r}."
        )
    positions = take(dataset["neighbor"], rows)
    values = {n: take(dataset[n], rows) for n in ("score", "weight") if n in dataset}
    order = heaviest_first(values.get("weight", np.zeros(positions.shape)))[:, :limit]
    which, place = np.nonzero(np.take_along_axis(positions, order, axis=1) >= 0)
    rank = order[which, place]
    if "near" in dataset:
        codes: Any = {n: take(dataset[n], rows) for n in ("near", "far")}
        codes["compared"] = dataset["compared"].values
    else:
        codes = near_far(rows)
    given = {n: each[which, rank] for n, each in values.items()} | in_words(codes, which, place)
    names = ["measure", "sample", "label", "target", "rank", "neighbor", "neighbor_label"]
    names += ["neighbor_target", *given]
    given |= {"measure": name, "rank": rank + 1}
    frame = table_of(dataset, names, given, sample=rows[which], neighbor=positions[which, rank])
    frame.attrs = {"total": int((positions >= 0).sum()), "weighted": "weight" in values}
    sums = values.get("weight", np.ones(positions.shape)).sum(axis=1)
    frame.attrs["tied_weight"] = float(1 - sums[(positions >= 0).any(axis=1)].min(initial=1))
    frame.attrs["explained"] = "near" in given
    return frame


def in_words(codes: Mapping[str, np.ndarray], rows: Any, places: Any) -> dict[str, Any]:
    """`near` and `far` for these pairs, as the names of columns. Only the first places have any."""
    return {
        kind: [
            ", ".join(codes["compared"][at] for at in codes[kind][row, place] if at >= 0)
            if place < codes[kind].shape[1]
            else None
            for row, place in zip(rows, places, strict=True)
        ]
        for kind in ("near", "far")
        if kind in codes
    }
