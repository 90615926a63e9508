"""The columns of `--same` and `--time`, as the codes by which a search knows who sees whom."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.alignment import source_name
from bregdask._data.features import locate
from bregdask._data.formats.columns import FILTERS
from bregdask._data.formats.stored import how_read, is_exact
from bregdask._errors import InputError, either, option
from bregdask._kernels.filters import ALWAYS, BEFORE, SAME, TIME, unfiltered
from bregdask._preprocess.spellings import canonical
from bregdask._protocols.codes import encode
from bregdask._protocols.subset import Subset


class Filters:
    """Made from a reference set. `own` has its rows' codes, and `of` gives those of queries."""

    def __init__(self, reference: Subset) -> None:
        self._reference, features = reference, reference.features
        self._roles = [role for role in FILTERS if role in features]
        self._key: Callable[[str], object] = str if is_exact(features) else canonical
        self._values: dict[object, int] = {}
        self.own, self.respelt = self._blank(len(reference)), dict[str, str]()
        if "same" in features:
            names, codes = _coded(reference)
            numbers = [self._values.setdefault(self._key(n), len(self._values)) for n in names]
            self.own[:, SAME], usual = (
                np.array(numbers)[codes],
                dict(zip(numbers, names, strict=True)),
            )
            each = zip(names, numbers, strict=True)
            self.respelt = {name: usual[at] for name, at in each if name != usual[at]}
        if "time" in features:
            self._times, self.own[:, TIME] = np.unique(times_of(reference), return_inverse=True)
            self.own[:, BEFORE] = self.own[:, TIME]

    def _blank(self, rows: int) -> np.ndarray:
        return (
            np.tile(np.array([0, 0, ALWAYS], np.int32), (rows, 1))
            if self._roles
            else unfiltered(rows)
        )

    def of(self, queries: Subset) -> np.ndarray:
        """Without times, they come after every reference row."""
        features, found = queries.features, self._blank(len(queries))
        self._require_alike(queries)
        if "same" in features:
            names, codes = _coded(queries)
            numbers = [self._values.get(self._key(name), len(self._values)) for name in names]
            found[:, SAME] = np.array(numbers)[codes]
        if "time" in features:
            times = times_of(queries)
            if (times.dtype.kind == "M") != (self._times.dtype.kind == "M"):
                raise _unlike(queries, 0, self._reference, 0)
            found[:, TIME] = found[:, BEFORE] = np.searchsorted(self._times, times)
        return found

    def _require_alike(self, queries: Subset) -> None:
        known, features = self._reference.features, queries.features
        name, other = source_name(features) or "The second set", source_name(known) or "the first"
        for role in (role for role in FILTERS if role in features and role not in known):
            raise InputError(
                f"{name} was read with {option(role)}, and {other} without. Give it for both, or "
                "for neither."
            )
        if "same" in known and "same" not in features:
            title = how_read(known).get("same")
            remedy = either("Give as_features(x, same=...)", "Add it, or name it with --same")
            raise InputError(
                f"{name} lacks the column{f' {title!r}' if title else ''} of {option('same')}, "
                f"which says what rows of {other} each may be compared with. {remedy}."
            )


def _coded(rows: Subset) -> tuple[list[str], np.ndarray]:
    names, (codes,) = encode((rows.features.variables["same"], rows.positions))
    return list(map(str, names.tolist())), codes


def times_of(rows: Subset) -> np.ndarray:
    """As numbers or dates. Whole numbers keep every digit."""
    values = rows.column("time")
    if values.dtype.kind in "biufM":
        return np.asarray(values)
    texts = pa.array(values.astype(object), pa.string())
    dates = pc.match_substring(texts, ":").to_numpy(zero_copy_only=False)
    if dates.all():
        return np.asarray(texts.cast(pa.timestamp("us")))
    if dates.any():
        raise _unlike(rows, int((dates != dates[0]).argmax()), rows, 0)
    with suppress(pa.ArrowInvalid):
        return np.asarray(texts.cast(pa.int64()))
    return np.asarray(texts.cast(pa.float64()))


def _unlike(rows: Subset, row: int, others: Subset, other: int) -> InputError:
    (here, own), (there, theirs) = (
        (locate(side.features, side.positions[at]), str(side.column("time")[at]))
        for side, at in ((rows, row), (others, other))
    )
    return InputError(
        f"{here}: the time is {own}, and at {there} it is {theirs}. Times must be all dates or "
        "all numbers. Write them alike."
    )
