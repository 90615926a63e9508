"""Feature sets: making one from files or arrays, and saying where its rows came from."""

import atexit
import logging
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from inspect import signature
from itertools import chain, product
from numbers import Integral
from os import PathLike, fspath
from typing import Any, Literal, Never

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import ValidationError

from bregdask._data.alignment import distinct, source_name
from bregdask._data.data_warnings import named_like_labels, refuse_respelt
from bregdask._data.duplicate_groups import duplicate_groups
from bregdask._data.formats import expand
from bregdask._data.formats.changes import Snapshot
from bregdask._data.formats.columns import (
    ANSWERS,
    FILTERS,
    LISTED,
    ROLES,
    TYPED,
    Request,
    extra_columns,
    find,
    is_position,
)
from bregdask._data.formats.rows import file_row, row_location
from bregdask._data.formats.stored import how_read, is_exact
from bregdask._data.inference import notes_of
from bregdask._data.ingest import digest_of, in_place, ingest
from bregdask._data.memory import frames
from bregdask._data.memory.arrays import (
    as_frame,
    as_vector,
    from_anndata,
    from_array,
    has_lists,
    is_anndata,
    is_frame,
    is_plain,
)
from bregdask._data.memory.types import survey_of, with_booleans, with_numbers
from bregdask._data.wording import some
from bregdask._errors import InputError, suggest
from bregdask._options import Reading
from bregdask._preprocess.columns import Name
from bregdask._preprocess.encoding import Encoding, is_encoded, numeric_columns
from bregdask._store.integrity import open_pinned
from bregdask._store.paths import absolute, public_name, resolve
from bregdask._store.schema import build
from bregdask._store.sparse import feature_names
from bregdask._store.sparse_array import sparse_rows
from bregdask._store.store import Location, finish, open_result
from bregdask._tasks.reach import within_reach

log = logging.getLogger("bregdask")


def read_features(
    *sources: Location | Sequence[Location], out: Location | None = None, **reading: Any
) -> xr.Dataset:
    """Read tables, arrays or feature stores as one lazy feature set.

    Parameters
    ----------
    *sources
        Paths, fsspec URLs or globs, or a list of them. They are joined in sorted order.
    out
        A new or empty folder for the feature store. By default it goes to a temporary one,
        which is removed when Python exits. On a cluster whose workers cannot see the folder, the
        features are loaded and sent to them, so give large ones a folder or URL that they can.
    **reading
        The source options of the command line: ``label``, ``target``, ``id``, ``group``, ``same``,
        ``time``, ``drop``, ``keep``, ``categorical``, ``text``, ``date``, ``numeric``, ``infer``,
        ``day_first``, ``missing``, ``features``, ``labels``, ``ids``, ``groups``,
        ``group_by_file``, ``classes``, ``exact_labels``, ``scale``, ``invalid``, ``header``,
        ``separator``, ``decimal``, ``encoding``, ``multiline`` and ``absent_chunks``. An integer
        gives a column by its position from 1.

    Returns
    -------
    A dataset with `features` (sample, feature), and any `label` and `group` along `sample`.

    Examples
    --------
    >>> digits = bd.read_features("digits.csv", label="digit")
    >>> digits["features"].shape
    (1797, 64)
    """
    options = _reading(reading)
    urls = expand(url for source in sources for url in _listed(source))
    if out is None and in_place(urls, Request(options)) is not None:
        features = open_pinned(urls[0], dask=True, indexes=True)
    else:
        url = tempfile.mkdtemp(prefix="bregdask-") if out is None else fspath(out)
        if out is None:
            atexit.register(shutil.rmtree, url, ignore_errors=True)
        filesystem, path = resolve(url)
        existed = filesystem.exists(path)
        if existed and (filesystem.isfile(path) or filesystem.ls(path)):
            raise InputError(f"{public_name(url)} already exists. Give a new folder as out.")
        try:
            digest = digest_of(files := Snapshot(urls, options), Request(options))
            with files.reading():
                ingest(urls, options, url)
            finish(url, fingerprint=digest)
        except BaseException:
            if filesystem.exists(path):
                filesystem.rm(path, recursive=True)
            if existed:
                filesystem.makedirs(path, exist_ok=True)
            raise
        features = open_result(url)
        features.encoding["sources"] += map(absolute, urls)
    features = within_reach(features)
    if log.isEnabledFor(logging.INFO):  # It reads every label.
        log.info(describe(features))
    return features


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | PathLike) or not np.iterable(value) else list(value)


def _reading(given: dict[str, Any]) -> Reading:
    """The options, from the forms that come naturally in Python."""

    def column(spec: Any) -> Any:
        return f"#{spec}" if isinstance(spec, Integral) else spec

    options = {key: value for key, value in given.items() if value is not None}
    for key, value in options.items():
        if key not in Reading.model_fields:
            raise InputError(f"There is no option {key!r}. {suggest(key, Reading.model_fields)}")
        if key in ROLES:
            options[key] = column(value)
        elif key in ("drop", "numeric", *LISTED):
            options[key] = list(map(column, _listed(value)))
        elif key == "classes":
            options[key] = (
                value.split(",") if isinstance(value, str) else list(map(str, _listed(value)))
            )
        elif isinstance(value, PathLike):
            options[key] = fspath(value)
    try:
        return Reading(**options)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{fault['loc'][0]}={fault['input']!r:.60}: {fault['msg']}.") from None


def as_features(
    x: Any,
    labels: Any = None,
    *,
    target: Any = None,
    ids: Any = None,
    groups: Any = None,
    same: Any = None,
    time: Any = None,
    drop: str | Sequence[str] = (),
    keep: str | Sequence[str] | Mapping[str, Any] = (),
    categorical: str | Sequence[str] | Mapping[str, Any] = (),
    text: str | Sequence[str] | Mapping[str, Any] = (),
    date: str | Sequence[str] | Mapping[str, Any] = (),
    numeric: str | int | Sequence[str | int] = (),
    infer: bool = False,
    day_first: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    missing: Literal["median"] | None = None,
    features: str | None = None,
    exact_labels: bool = False,
    **unknown: Never,
) -> xr.Dataset:
    """Make a feature set of an array in memory, without copying or computing it.

    Parameters
    ----------
    x
        Samples × features: a NumPy, Dask, xarray or SciPy sparse array, a PyTorch tensor, an Arrow
        table, a data frame of pandas, Dask or Polars, an AnnData, a list of rows, or a feature set.
        One column of a frame may hold each row as a list. A pandas or xarray index gives the ids,
        unless it has repeats. Even then it indexes the results. An AnnData's ``obs`` serves as a
        frame for the names below.
    labels
        The class of each sample, in the order of the rows, or the name of a frame's column.
    target
        The number to predict for each sample, in the same form, in place of labels.
    ids
        A distinct name for each sample, in the same form. Default: row numbers from 0.
    groups
        The group of each sample, in the same form. No neighbour comes from a sample's own group.
    same
        A value for each sample, in the same form. Its neighbours must have that value too.
    time
        A date or a number for each sample, in the same form. Its neighbours must be earlier.
    drop
        Columns of a frame to leave out.
    keep
        Text that travels with each sample into results, and is no feature: the names of a frame's
        columns, or a mapping from a name to the values.
    categorical
        Columns that give one 0/1 feature for each category, in the same form. This copies `x`.
    text
        Columns of names or prose, in the same form.
    date
        Columns of dates, in the same form.
    numeric
        Columns that are features even if they look like ids, so that `tune` never sets them aside:
        their names, or for an array their positions from 1.
    infer
        Work out the type of each other column of a frame, fill gaps and set ids aside.
    day_first
        Whether 01/02/2024 is in February. Default: as other dates show.
    decimal
        The decimal mark of numbers that a frame holds as text. Default: detected.
    missing
        ``"median"`` gives a missing value its column's median, or in a test or query set the
        reference set's. In a categorical column it is a category. This reads `x`, and copies it
        if it is in memory.
    features
        The matrix of an AnnData, such as ``"layers/counts"`` or ``"obsm/X_pca"``. Default: ``X``.
    exact_labels
        Compare labels and categories as written. By default, those that differ only in case,
        spaces or the spelling of a number or a boolean are one.
    **unknown
        Any other keyword raises an `InputError` that names the nearest of these.

    Returns
    -------
    A dataset with `features` (sample, feature), and any `label` and `group` along `sample`.

    Examples
    --------
    >>> features = bd.as_features([[1, 0], [0, 1]], ["cat", "dog"], ids=["Tom", "Rex"])
    >>> features["label"].sel(sample="Rex").item()
    'dog'
    """
    for key in unknown:
        known = list(signature(as_features).parameters)[1:-1]
        raise InputError(f"There is no option {key!r}. {suggest(key, known)}")
    _reading({"missing": missing, "infer": infer, "day_first": day_first, "decimal": decimal})
    if labels is not None and target is not None:
        raise InputError("target= gives numbers to predict, and labels classes. Keep one of them.")
    x, labels, target, ids, groups = map(within_reach, (x, labels, target, ids, groups))
    given = {"label": labels, "target": target, "sample": ids, "group": groups}
    given |= {"same": same, "time": time}
    if is_anndata(x):
        names = {
            "label": labels,
            "target": target,
            "id": ids,
            "group": groups,
            "same": same,
            "time": time,
            "features": features,
        }
        given |= {k: _column(x.obs, t, "obs has") for k, t in given.items() if isinstance(t, str)}
        keep, categorical, text, date = map(
            partial(_columns, x.obs), (keep, categorical, text, date), LISTED
        )
        x = from_anndata(x, features)
        x.attrs["reading"] = {name: v for name, v in names.items() if isinstance(v, str)}
    elif features is not None:
        raise InputError("features= names a matrix of an AnnData. For other data, leave it out.")
    x = as_frame(x)
    roles = [title for title in given.values() if isinstance(title, str)]
    for title in roles if is_frame(x) else ():
        _column(x, title)
    mixed = is_frame(x) and any(not is_plain(d) for t, d in x.dtypes.items() if t not in roles)
    as_table = any(map(_listed, (keep, categorical, text, date)))
    x = as_frame(x, lazy=not (missing or mixed or as_table))
    dropped = [] if drop is None else _listed(drop)
    if dropped and not is_frame(x):
        raise InputError("drop= names the columns of a data frame. Cut other data beforehand.")
    x = x.drop(columns=[_column(x, title).name for title in dropped]) if dropped else x
    options = {"keep": keep, "categorical": categorical, "text": text, "date": date}
    listed = {name: _columns(x, columns, name) for name, columns in options.items()}
    named = [] if numeric is None else _listed(numeric)
    for title in named if is_frame(x) else ():
        _column(x, title)  # A frame's columns go by their names alone.
    declared, notes = list(map(str, listed["date"])), {}
    is_table = isinstance(x, pd.DataFrame) and not has_lists(x)
    if (infer and is_table) or (listed["date"] and day_first is None):
        table = (
            x if is_table else pd.DataFrame(index=range(len(next(iter(listed["date"].values())))))
        )
        settled = [*roles, *named, *(title for each in listed.values() for title in each)]
        outcome = survey_of(table, settled, listed["date"], infer).outcome(day_first, "The frame")
        listed["drop"] = {}
        for title, name, _ in outcome["columns"]:
            listed.get(name, {})[title] = x[title]
        dropped += (empty := list(listed.pop("drop")))
        x = x.drop(columns=empty) if empty else x
        day_first, notes = outcome["day_first"], {"inferred": notes_of(outcome)}
        missing = "median" if infer and is_table and outcome["fills"] else missing
    for role, name in product(ANSWERS, TYPED):
        if isinstance(title := given[role], str) and title in listed[name]:
            raise InputError(f"Column {title!r} is the {role}. Take it out of {name}=.")
    others = [title for each in listed.values() for title in each if title not in named]
    whole = x
    if isinstance(x, pd.DataFrame):
        unused = [title for title in x if title in others and title not in roles]
        x = x.drop(columns=unused) if unused else x
        if is_table:
            x, notes["units"] = with_numbers(x, roles, decimal)
    exact = exact_labels or (isinstance(x, xr.Dataset) and is_exact(x))
    if missing or any(listed.values()):
        found = _encoded(x, given, listed, missing, exact, day_first)
    else:
        found = _with_roles(x, given)
    if time is not None:
        found = frames.with_times(
            found, time if isinstance(time, str) else "time", day_first, decimal
        )
    how = {"drop": [*map(str, dropped)], "decimal": decimal}
    how |= {"numeric": [str(title) for title in named if title in listed["keep"]]}
    if how := {name: value for name, value in how.items() if value}:
        found = found.assign_attrs(reading=how_read(found) | how)
    notes = {name: value for name, value in notes.items() if value}
    found = found.assign_attrs(notes, **{"numeric": declared} if declared else {})
    if isinstance(x, pd.DataFrame):
        frames.refuse_totals(found, exact)
    if is_frame(x):
        answers = target if labels is None else labels
        frames.refuse_second_label(
            whole, answers, [answers, ids, groups, same, time, *others, *named]
        )
    if exact:
        refuse_respelt(found.attrs.get("respelt", {}), "the feature set")
        found = found.assign_attrs(reading=how_read(found) | {"exact_labels": True})
    elif "label" in found and (labels is not None or not _is_feature_set(x)):
        found = frames.with_one_spelling(found)
    return _with_numeric(found, named)


def _is_feature_set(x: Any) -> bool:
    return isinstance(x, xr.Dataset) and x.attrs.get("kind") == "features" and "features" in x


def _with_numeric(features: xr.Dataset, named: list[Any]) -> xr.Dataset:
    """The set, with these columns among those that are features whatever they look like."""
    if not named:
        return features
    columns, numbers = numeric_columns(features), features.attrs.get("column_numbers", [])
    positions: list[int] = []
    for title in named:
        spec = f"#{title}" if isinstance(title, Integral) else str(title)
        positions += (found := [numbers.index(title)] if title in numbers else find(columns, spec))
        if not found:
            raise InputError(
                f"There is no feature {title!r} for numeric=. "
                + suggest(str(title), map(str, columns[:1000]))
            )
    names = feature_names(features)  # The columns of numbers come before any categories.
    numeric = [*features.attrs.get("numeric", []), *(names[at] for at in sorted(positions))]
    return features.assign_attrs(numeric=list(dict.fromkeys(numeric)))


def _encoded(
    x: Any,
    given: dict[str, Any],
    listed: dict[str, dict[Any, Any]],
    missing: str | None,
    exact: bool,
    day_first: bool | None,
) -> xr.Dataset:
    """The feature set, with its kept columns, categories, text, dates and medians."""
    numbers = slice(None)
    typed = {f"{name}:{t}": values for name in TYPED for t, values in listed[name].items()}
    roles = {title for title in given.values() if isinstance(title, str)}
    if isinstance(x, pd.DataFrame) and typed and set(x) <= roles:
        x, numbers = x.assign(**{"": 0}), slice(0)  # A set cannot be made without any feature.
    features = _with_roles(x, given).isel(feature=numbers)
    if typed or missing:
        if sparse_rows(features.variables["features"]) is not None:
            raise InputError("categorical= and missing= are for tables, and these rows are sparse.")
        features = frames.with_encoding(features, typed, bool(missing), exact, day_first)
    if listed["keep"]:
        features = frames.with_kept(features, listed["keep"])
    how: dict[str, Any] = {name: [*map(str, columns)] for name, columns in listed.items()}
    how = {name: value for name, value in (how | {"missing": missing}).items() if value}
    how |= {} if day_first is None else {"day_first": day_first}
    return features.assign_attrs(reading=how_read(features) | how)


def _columns(x: Any, given: Any, name: str) -> dict[Any, Any]:
    """The values of the columns that an option names, or that it holds itself."""
    if isinstance(given, Mapping | pd.DataFrame):
        return dict(given.items())
    titles = [] if given is None else _listed(given)
    if titles and not isinstance(x, pd.DataFrame):
        raise InputError(
            f"{name}= names the columns of a pandas frame. For other data, give the values "
            f"themselves, as in {name}={{'name': values}}."
        )
    return {title: _column(x, title) for title in titles}


def _column(frame: Any, title: Any, where: str = "There is") -> Any:
    if title not in frame:
        raise InputError(f"{where} no column {title!r}. {suggest(str(title), map(str, frame))}")
    return frame[title]


def _with_roles(x: Any, given: dict[str, Any]) -> xr.Dataset:
    """The feature set, with any labels, ids and groups."""
    named: dict[str, str] = {}
    if _is_feature_set(x):
        features = x.transpose("sample", "feature", ...)
        if features["features"].chunks:
            features["features"] = features["features"].chunk(feature=-1)
    else:
        if is_frame(x):
            named = {key: title for key, title in given.items() if isinstance(title, str)}
            given |= {key: _column(x, title) for key, title in named.items()}
            x = x.drop(columns=list(named.values())) if named else x
        elif isinstance(x, xr.Dataset) and "features" in x:
            unanswered = all(given[role] is None for role in ANSWERS)
            own = ("group", *ANSWERS) if unanswered else ("group",)
            given |= {k: x[k] for k in own if k in x and given[k] is None}
            x = x["features"]
        features = from_array(x)
        if named:
            features.attrs["reading"] = {key.replace("sample", "id"): named[key] for key in named}
    rows = features.sizes["sample"]
    if isinstance(given["group"], xr.Dataset):
        given["group"] = duplicate_groups(given["group"], rows, "The dataset")
    vectors = {key: as_vector(v, key, rows) for key, v in given.items() if v is not None}
    for role, other in (ANSWERS, ANSWERS[::-1]):
        if role in vectors and other in features:
            reading = {name: v for name, v in how_read(features).items() if name != other}
            features = features.drop_vars(other).assign_attrs(reading=reading)
    if "target" in vectors:
        vectors["target"] = frames.as_targets(vectors["target"])
    if "time" in vectors and vectors["time"].dtype == object:
        vectors["time"] = vectors["time"].astype(str)
    if not vectors:
        return features
    added = build("features", vectors)
    if given["sample"] is not None and not (index := added.indexes["sample"]).is_unique:
        repeated = index[index.duplicated()].tolist()[0]
        raise InputError(f"The id {repeated!r} occurs more than once. Give each sample its own.")
    if given["sample"] is not None:
        features = features.drop_vars("index", errors="ignore")
        added["sample"].attrs["named"] = True  # Whole numbers may else be those of the rows.
    return features.assign({key: added.variables[key] for key in vectors})


def as_features_like(
    x: Any, reading: dict[str, Any], wanted: Sequence[Name] | None = None, *, grouped: bool = False
) -> xr.Dataset:
    """`as_features`, where a frame may have the columns that another set's `reading` names.

    `wanted` are a model's numeric columns, and then any others are left out.
    """
    exact = reading.get("exact_labels", False)
    if is_anndata(x):
        label, key = (t if (t := reading.get(role)) in x.obs else None for role in ("label", "id"))
        labels = label and x.obs[label].astype(object).fillna("")
        keep = [title for title in reading.get("keep", []) if title in x.obs]
        how: dict[str, Any] = {
            n: reading.get(n) for n in (*TYPED, "day_first", "missing", "features")
        }
        how |= {role: title for role in FILTERS if (title := reading.get(role)) in x.obs}
        found = as_features(x, labels, ids=key, keep=keep, exact_labels=exact, **how)
        return _with_any_targets(found, x.obs.get(reading.get("target")))
    if isinstance(x, pd.Series) and wanted is not None and not has_lists(x.to_frame()):
        x = x.to_frame().T.infer_objects()  # One row, as `frame.iloc[0]` gives it.
    if not is_frame(x := as_frame(x)):
        return as_features(x)

    def titles(*specs: str | None) -> list[Any]:
        found = (find(list(x), spec) for spec in specs if spec and not is_position(spec))
        return [x.columns[at] for each in found for at in each]

    label, key, group = (
        next(iter(titles(reading.get(role))), None) for role in ("label", "id", "group")
    )
    unused = titles(
        *(part for spec in reading.get("drop", []) for part in (spec, *spec.split(",")))
    )
    answers = titles(reading.get("target"))
    targets, unused = x[answers[0]] if answers else None, unused + answers
    if lists := titles(reading.get("features")):
        unused = [title for title in x if title not in lists]
    numbered = {str(title): title for title in x if not isinstance(title, str)}
    listed: dict[str, Any] = {name: titles(*reading.get(name, [])) for name in LISTED}
    for name in TYPED:
        listed[name] += [numbered[spec] for spec in reading.get(name, []) if spec in numbered]
    both_ways = titles(*reading.get("numeric", []))
    filters = {role: title for role in FILTERS for title in titles(reading.get(role))[:1]}
    settled = {label, key, group if grouped else None, *chain(filters.values(), *listed.values())}
    x = x.drop(columns=list({*unused, *filter(None, [group])} - settled))
    if wanted is not None:
        rest = [title for title in x if title not in settled or title in both_ways]
        x = x.drop(columns=[rest[at] for at in extra_columns(rest, wanted, "The frame")])
        x = with_booleans(x, set(rest)) if isinstance(x, pd.DataFrame) else x
    if label is not None and pd.isna(np.asarray(x[label])).any():
        x[label] = x[label].astype(object).fillna("")
    found = as_features(
        x,
        label,
        ids=key,
        groups=group if grouped else None,
        **listed | filters,
        day_first=reading.get("day_first"),
        decimal=reading.get("decimal"),
        # The reference set has settled what these are.
        numeric=[t for t in named_like_labels(x) if t not in settled] + both_ways,
        missing=reading.get("missing"),
        exact_labels=exact,
    )
    return _with_any_targets(found, targets)


def _with_any_targets(features: xr.Dataset, targets: Any) -> xr.Dataset:
    """New rows may lack some of their targets, or all."""
    if targets is None:
        return features
    known = {"target": frames.as_targets(np.asarray(targets), optional=True)}
    return features.assign(build("features", known).variables)


def describe(features: xr.Dataset) -> str:
    """One line that says what was read."""
    source, titles = source_name(features), features.attrs.get("columns", {})
    rows, width = features["features"].shape
    kind = "" if sparse_rows(features.variables["features"]) is None else "sparse "
    parts = [
        f"Read {rows:,} {kind}rows × {width:,} features" + (f" from {source}" if source else "")
    ]
    for role, plural in (("label", "classes"), ("group", "groups")):
        if role in features:
            names = distinct(features[role])
            shown = some(names, 10)
            origin = f"{role} column {titles[role]!r}, " if role in titles else ""
            parts.append(f"{origin}{len(names):,} {plural}" + f": {shown}" * (role == "label"))
        elif role == "label" and "target" in features:
            parts.append(f"target column {titles['target']!r}" if "target" in titles else "targets")
        elif role == "label":
            parts.append("no labels")
    for role, words in (
        ("same", "neighbours have the same"),
        ("time", "neighbours have an earlier"),
    ):
        if role in features:
            parts.append(f"{words} {titles[role]!r}" if role in titles else f"with {role}=")
    encoding = Encoding.of(features) if is_encoded(features) else Encoding([], [])
    if categorical := encoding.categorical:
        count = sum(map(set(categorical).__contains__, encoding.columns))
        parts.append(f"{count:,} categories of {some(categorical, 10)}")
    for kind, noun in (("text", "text"), ("date", "dates")):
        if own := [title for title, each in encoding.derived.items() if each == kind]:
            parts.append(f"{noun} in {some(own, 10)}")
    if "imputed" in features:
        parts.append("medians for missing values")
    if empty := encoding.without_values():
        parts.append(f"no value at all in {some(empty, 10)}")
    if "kept" in features:
        parts.append(f"kept {some(features['kept_column'].values.tolist(), 10)}")
    if skipped := features.sizes.get("skipped"):
        parts.append(f"{skipped:,} more rows skipped")
    return "; ".join(parts)


def locate(features: xr.Dataset, position: int, column: int | None = None) -> str:
    """Where the user finds the sample at this position, or the value in its `column`."""
    (name,), (row,) = origin(features, [position])
    title = None if column is None else feature_names(features)[column]
    if name:
        line = int(features["source_line"][position]) if "source_line" in features else None
        return row_location(name, row, line, title)
    where = f"row {row}"
    if isinstance(key := features["sample"][position : position + 1].values.tolist()[0], str):
        where += f" (id {key!r})"
    if column is None:
        return where
    return f"{where}, column {title!r}" if isinstance(title, str) else f"{where}, column {column}"


def origin(features: xr.Dataset, positions: Any) -> tuple[np.ndarray, np.ndarray]:
    """The file of each of these samples, or "" for arrays in memory, and its row there from 0."""
    rows = np.asarray(positions, np.int64)
    if "source_row" in features and len(rows):
        rows = features["source_row"].variable[rows].values
    files = features.attrs.get("files") or [{"name": "", "start": 0}]
    found = [file_row(files, row) for row in rows.tolist()]
    return np.array([n for n, _ in found], object), np.array([r for _, r in found], np.int64)
