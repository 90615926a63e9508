"""Each sample's nearest rows or class means under each measure, as a result's variables."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from bregdask._errors import InputError, option
from bregdask._measures.measure import Measure
from bregdask._search.context import Context
from bregdask._search.means import ClassMeans
from bregdask._search.neighbors import Found, find_neighbours
from bregdask._steps.incremental import earlier_neighbours
from bregdask._steps.prepare import Prepared

Variables = dict[str, Any]


def nearest_rows(
    prepared: Prepared,
    k: int,
    context: Context,
    labels: list[np.ndarray] | None = None,
    previous: xr.Dataset | None = None,
    obstacle: str | None = None,
) -> tuple[list[Variables], dict[str, Any]]:
    """Each measure's variables, and the attributes that let a later run build on them.

    `obstacle` is a reason why this run can neither build on `previous` nor be built on.
    """
    most = len(prepared.gallery) - (prepared.queries is None)
    if most == 0:
        raise InputError("There is only one row, so it has no neighbour. Give more rows.")
    if k > most:
        others = "other rows" if prepared.queries is None else "rows in the gallery"
        raise InputError(
            f"k is {k:,}, but there are only {most:,} {others}. Give {option('k', most)} or less."
        )
    earlier, basis = earlier_neighbours(prepared, k, previous, context, obstacle)
    sides = prepared.labelled_rows(labels)
    return [
        _variables(m, find_neighbours(f"measure-{n}", m, *sides, k, context, earlier.get(m.name)))
        for n, m in enumerate(prepared.measures)
    ], basis


def nearest_means(
    prepared: Prepared,
    k: int,
    context: Context,
    labels: list[np.ndarray],
    previous: xr.Dataset | None,
) -> tuple[list[Variables], np.ndarray]:
    """Each measure's variables, and the class of each mean."""
    earlier_neighbours(prepared, k, previous, context, "class means are fitted to the data")
    sides = prepared.labelled_rows(labels)
    means = context.monitor.stage(
        "average the classes", lambda: ClassMeans(*sides, grouped=prepared.grouped)
    )
    if k > (count := len(means.classes.codes)):
        raise InputError(
            f"k is {k:,}, but there are only {count:,} class means. "
            f"Give {option('k', count)} or less."
        )
    return [
        _variables(measure, means.nearest(f"measure-{n}", measure, k, context))
        for n, measure in enumerate(prepared.measures)
    ], means.classes.codes


def stacked(each: list[Variables]) -> Variables:
    """The measures' variables along a new first axis. Their blocks may differ in size."""
    return {
        name: da.stack([one[name].rechunk(first.chunks, method="tasks") for one in each])
        if isinstance(first, da.Array)
        else np.array([one[name] for one in each])
        for name, first in each[0].items()
    }


def _variables(measure: Measure, found: Found) -> Variables:
    score = found.separation.map_blocks(
        partial(_scores, measure), name=f"score-{found.separation.name}", meta=np.empty((0, 0))
    )
    return found._asdict() | {"score": score, "higher_is_closer": measure.higher_is_closer}


def _scores(measure: Measure, separations: np.ndarray) -> np.ndarray:
    """Tied rows differ in their last bits, which must not make the scores look out of order."""
    return measure.scores(np.maximum.accumulate(separations, axis=1))
