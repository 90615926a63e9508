"""Each sample's nearest neighbours."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bregdask._compute.increment import earlier_findings
from bregdask._compute.study import Study, study
from bregdask._errors import InputError
from bregdask._io.schema import build
from bregdask._measures.catalogue import Spec, resolve
from bregdask._measures.measure import Measure
from bregdask._options import Invalid
from bregdask._search.context import Context
from bregdask._search.neighbors import Found, find_neighbours


def knn(
    features: xr.Dataset,
    queries: xr.Dataset | None,
    *,
    measure: Spec,
    taps: Sequence[float] | None = None,
    k: int,
    invalid: Invalid = "error",
    previous: xr.Dataset | None = None,
    context: Context,
) -> xr.Dataset:
    settled = study([resolve(measure, taps)], features, queries, invalid, context)
    check_k(k, settled)
    (fitted,) = settled.measures
    earlier, basis = earlier_findings(settled, k, previous, context)
    found = find_neighbours("knn", fitted, *settled.members(), k, context, earlier.get(fitted.name))
    variables = neighbour_variables(fitted, found) | gallery_variables(settled)
    del variables["ties_correct"]
    attributes = settled.attributes(measure=fitted.name, k=k, protocol=protocol(settled)) | basis
    return build("knn", settled.variables() | variables, **attributes)


def check_k(k: int, settled: Study) -> None:
    most = len(settled.gallery) - (settled.queries is None)
    if most == 0:
        raise InputError("There is only one row, so it has no neighbour. Give more rows.")
    if k > most:
        others = "other rows" if settled.queries is None else "rows in the gallery"
        raise InputError(
            f"k is {k:,}, but there are only {most:,} {others}. Give -k {most} or less."
        )


def protocol(settled: Study) -> str:
    if settled.queries is not None:
        return "queries"
    return "leave-one-group-out" if settled.grouped else "leave-one-out"


def gallery_variables(settled: Study) -> dict[str, Any]:
    gallery = settled.gallery
    return {"gallery_id": gallery.column("sample"), "gallery_label": gallery.column("label")}


def neighbour_variables(measure: Measure, found: Found) -> dict[str, Any]:
    score = found.separation.map_blocks(
        partial(_scores, measure), name=f"score-{found.separation.name}", meta=np.empty((0, 0))
    )
    return found._asdict() | {"score": score, "higher_is_closer": measure.higher_is_closer}


def _scores(measure: Measure, separations: np.ndarray) -> np.ndarray:
    """Tied rows differ in their last bits, which must not make the scores look out of order."""
    return measure.scores(np.maximum.accumulate(separations, axis=1))
