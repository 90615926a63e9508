"""What became of each column of a feature set's source, as a model records it."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import xarray as xr

from bregdask._data.formats.notation import BOOLEAN
from bregdask._data.formats.stored import how_read
from bregdask._preprocess.columns import Name
from bregdask._preprocess.encoding import Encoding
from bregdask._store.sparse_array import sparse_rows


def column_variables(features: xr.Dataset, set_aside: Collection[Name]) -> dict[str, np.ndarray]:
    """The columns that gave features come first, in the order of those. Sparse rows have none."""
    if sparse_rows(features.variables["features"]) is not None:
        return {}
    encoding, reading = Encoding.of(features), how_read(features)
    inferred, units = (features.attrs.get(name, {}) for name in ("inferred", "units"))
    levels = defaultdict(list)
    for title, level in encoding.pairs():
        levels[title].append(level)
    found: dict[str, tuple[str, str]] = {}
    for title, own in levels.items():
        name, kind = column_name(title), encoding.derived.get(title)
        if kind == "date":
            cycles = list(dict.fromkeys(part.split()[0] for part in own[1:]))
            found[name] = kind, ", ".join(["days since 1970", *(f"time of {c}" for c in cycles)])
        elif kind:
            kind = "category" if str(title) in inferred else kind
            found[name] = kind, f"{len(own)} components of its words and letters"
        elif own[0]:
            found[name] = "category", f"{len(own):,} categor{'y' if len(own) == 1 else 'ies'}"
        else:
            unit = units.get(str(title), "")
            found[name] = "number", unit if unit in ("", BOOLEAN) else f"in {unit}"
    unused = {
        column_name(title): "it numbers the rows, which were sorted by label" for title in set_aside
    }
    for role in ("label", "target", "id", "group"):
        unused |= {reading[role]: f"it is the {role}"} if role in reading else {}
    for role, note in (("same", "neighbours have the same"), ("time", "neighbours are earlier")):
        unused |= {reading[role]: note} if role in reading else {}
    for name, note in (("keep", "it is kept"), ("drop", "it was dropped")):
        unused |= {spec: inferred.get(spec.lstrip("#"), note) for spec in reading.get(name, [])}
    found |= {name: ("unused", note) for name, note in unused.items() if name not in found}
    types, notes = zip(*found.values(), strict=True)
    texts = {"column": list(found), "column_type": types, "column_note": notes}
    return {name: np.array(values, object) for name, values in texts.items()}


def column_name(title: Name) -> str:
    return title if isinstance(title, str) else f"#{title}"
