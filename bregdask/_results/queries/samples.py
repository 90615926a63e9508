"""Who is near a sample."""

from typing import Any

import numpy as np
import pandas as pd

from bregdask._errors import InputError
from bregdask._results.kept import table_of
from bregdask._results.lookup import Result, listed, locate, one_measure, opened, take


def neighbors(result: Result, samples: Any, *, measure: str | None = None) -> pd.DataFrame:
    """The stored neighbours of one sample or several, given by id, nearest first.

    Parameters
    ----------
    result
        A result of `nearest_neighbors`, `evaluate`, `tune` or `predict`, or its path. A model holds
        the nearest few of each of its own rows, under its winner.
    samples
        One id, or a list of them.
    measure
        Whose neighbours to list. Default: the most accurate measure's.

    Returns
    -------
    A frame with the columns `measure`, `sample`, `label`, `rank` (from 1), `neighbor` (its id),
    `neighbor_label` and `score`, less the labels where the data has none. Any kept columns stand
    beside the ids. Numbers have `target` and `neighbor_target`, and predictions add `weight`.

    Examples
    --------
    >>> bd.neighbors(bd.nearest_neighbors(digits, k=3), 0)["neighbor"].tolist()
    [877, 464, 1365]
    """
    name, dataset = one_measure(opened(result, "knn", "evaluate", "model", "predictions"), measure)
    wanted = listed(samples)
    rows = locate(dataset["sample"], wanted)
    if (rows < 0).any():
        first, last = take(dataset["sample"], np.array([0, dataset.sizes["sample"] - 1]))
        raise InputError(
            f"The result has no sample {str(wanted[rows.argmin()])!r}. Give one of its "
            f"{dataset.sizes['sample']:,} ids, such as {str(first)!r} or {str(last)!r}."
        )
    positions = take(dataset["neighbor"], rows)
    which, rank = np.nonzero(positions >= 0)
    names = ["measure", "sample", "label", "target", "rank", "neighbor", "neighbor_label"]
    names += ["neighbor_target", "score", *["weight"] * ("weight" in dataset)]
    given = {"measure": name, "rank": rank + 1, "score": take(dataset["score"], rows)[which, rank]}
    if "weight" in dataset:
        given["weight"] = take(dataset["weight"], rows)[which, rank]
    return table_of(dataset, names, given, sample=rows[which], neighbor=positions[which, rank])
