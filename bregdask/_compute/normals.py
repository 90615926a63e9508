"""The unit surface normal of a cost at each row."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bregdask._compute.study import study
from bregdask._io.schema import build
from bregdask._io.store import chunk_rows
from bregdask._measures.catalogue import angle_of
from bregdask._measures.costs import Cost
from bregdask._options import Invalid
from bregdask._search.context import Context
from bregdask._search.rows import concatenated, spans


def normals(
    features: xr.Dataset,
    *,
    cost: str | Cost,
    taps: Sequence[float] | None = None,
    invalid: Invalid = "error",
    context: Context,
) -> xr.Dataset:
    settled = study([angle_of(cost, taps)], features, None, invalid, context)
    (measure,), rows = settled.measures, settled.gallery.rows
    width = rows.width + 1
    runs = spans(0, len(rows), context.block_rows or chunk_rows(8 * width))
    normal = concatenated(rows.map("normals", measure.vectors, runs), runs, (width,), np.float64)
    attributes = settled.attributes(cost=measure.name.removeprefix("angle-"))
    return build("normals", settled.variables() | {"normal": normal}, **attributes)
