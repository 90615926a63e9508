"""Tables of Arrow's types, with a column for each feature or one column of lists."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.formats.columns import Columns, Request, fold
from bregdask._data.formats.faults import Fault, gap_fault
from bregdask._data.formats.files import naming_damage
from bregdask._data.formats.heads import with_types
from bregdask._data.formats.lists import assign_with_lists, usual_length, whole_lists, with_length
from bregdask._data.formats.notation import Notation
from bregdask._data.formats.rows import Batch, Source, as_text, batch_rows, feature_dtype
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import Name

_HEAD_ROWS = 200
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


class Table(NamedTuple):
    schema: pa.Schema
    rows: int
    parts: Callable[[list[str], int], Iterator[dict[str, pa.Array]]]  # these columns, so many rows


def table_source(table: Table, request: Request, name: str) -> Source:
    schema, rows, parts = table = _with_range_index(table, request, name)
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{name} has two columns of the same name. Rename one of them.")
    with naming_damage(name, ValueError):
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    index = [at for at, title in enumerate(schema.names) if title in indexes]
    lists = [at for at, kind in enumerate(schema.types) if _item_type(kind) is not None]
    columns, listed = assign_with_lists(schema.names, lists, request, name, index)
    if listed is not None:
        title = schema.names[listed]
        starts = (_stored(part[title]) for part in parts([title], 16))
        columns = with_length(columns, usual_length(starts, title, name))
    heads = _heads(table, columns, listed is None, name)
    if listed is None:
        own = {at: cells for at, cells in heads.items() if at in columns.positions}
        columns = with_types(columns, own, request, name)
    heads = {
        at: heads[at] for at in heads if at in (*columns.positions, columns.roles.get("target"))
    }
    by_title: dict[Name, list[str]] = {schema.names[at]: cells for at, cells in heads.items()}
    notation = Notation.of(by_title, request.reading.decimal, name, request.wanted is not None)
    dtypes = {_dtype(schema.field(at), name) for at in columns.positions} or {np.dtype(np.uint8)}
    dtype = feature_dtype(np.result_type(*dtypes), name)
    if missing := bool(request.reading.missing):
        dtype = np.result_type(dtype, np.float32)  # which has NaN
    batches = partial(_batches, table, columns, dtype, notation, missing, name)
    if "target" in columns.roles and columns.roles["target"] not in heads:
        notation = Notation(units=notation.units)  # Arrow writes a number's text with a point.
    return Source(name, columns, dtype, rows, batches, is_table=listed is None, notation=notation)


def _with_range_index(table: Table, request: Request, name: str) -> Table:
    """pandas stores only the ends of such an index. It is a column if an option names it."""
    with naming_damage(name, ValueError):
        first, *_ = (table.schema.pandas_metadata or {}).get("index_columns") or [None]
    if not isinstance(first, dict) or not isinstance(title := first.get("name"), str):
        return table
    index = range(first["start"], first["stop"], first["step"])
    named = fold(title) in (fold(spec) for _, spec in request.specs())
    if not named or len(index) != table.rows or title in table.schema.names:
        return table

    def parts(titles: list[str], size: int) -> Iterator[dict[str, pa.Array]]:
        done = 0
        for part in table.parts([each for each in titles if each != title], size):
            own = index[done : done + len(next(iter(part.values())))]
            done += len(own)
            yield part | {title: pa.array(np.arange(own.start, own.stop, own.step))}

    metadata = {"pandas": json.dumps(table.schema.pandas_metadata | {"index_columns": [title]})}
    schema = table.schema.append(pa.field(title, pa.int64())).with_metadata(metadata)
    return Table(schema, table.rows, parts)


def _is_written(kind: pa.DataType) -> bool:
    """Whether such a column is read by way of its text."""
    tests = ("string", "large_string", "string_view", "dictionary", "null", "temporal")
    is_uuid = getattr(kind, "storage_type", kind) == pa.binary(16)
    return is_uuid or any(getattr(pa.types, f"is_{test}")(kind) for test in tests)


def _heads(table: Table, columns: Columns, features: bool, name: str) -> dict[int, list[str]]:
    """The first cells of the features and the target, where they are not held as numbers."""
    targets = [at for role, at in columns.roles.items() if role == "target"]
    fields = {
        at: table.schema.field(at) for at in (*(columns.positions if features else ()), *targets)
    }
    titles = {at: field.name for at, field in fields.items() if _is_written(field.type)}
    heads: dict[int, list[str]] = {at: [] for at in titles}
    for part in table.parts(list(titles.values()), _HEAD_ROWS) if titles else ():
        for at, title in titles.items():
            heads[at] += texts_of(part[title], f"{name}, column {title!r}").to_pylist()
        if len(heads[at]) >= _HEAD_ROWS:
            break
    return heads


def by_name(*parts: pa.RecordBatch) -> dict[str, pa.Array]:
    return {k: v for part in parts for k, v in zip(part.schema.names, part.columns, strict=True)}


def _stored(array: pa.Array) -> pa.Array:
    """Tensors are stored as lists."""
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _item_type(kind: pa.DataType) -> pa.DataType | None:
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if isinstance(kind, _LISTS) else None


def _dtype(column: pa.Field, name: str) -> np.dtype:
    kind = _item_type(column.type) or column.type
    if pa.types.is_decimal(kind) or _is_written(column.type):
        return np.dtype(np.float64)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return np.dtype(kind.to_pandas_dtype())
    raise InputError(
        f"{name}: column {column.name!r} holds {column.type}, and features must be numbers. "
        f"Convert it, or leave it out with {option('drop')}."
    )


def _batches(
    table: Table, columns: Columns, dtype: np.dtype, notation: Notation, missing: bool, name: str
) -> Iterator[Batch]:
    (schema, rows, parts), width, done = table, len(columns.features), 0
    features = [schema.field(at).name for at in columns.positions]
    titles = {role: schema.field(at).name for role, at in columns.roles.items()}
    listed = any(_item_type(schema.field(at).type) is not None for at in columns.positions)
    # Each column has a cost for each batch, so very wide tables get batches of more bytes.
    size = batch_rows(width if listed else max(min(width, 512), width // 8))
    for part in parts(list(dict.fromkeys([*features, *titles.values()])), size):
        faults: dict[int, Fault] = {}
        if listed:
            values, gaps = _from_lists(part[features[0]], features[0], width, dtype, faults)
        else:
            values = np.empty((width, len(next(iter(part.values())))), dtype).T
            gaps = []
            for at, title in enumerate(features):
                if _is_written(part[title].type):
                    values[:, at], wrong = notation.read(texts_of(part[title], name), title)
                    faults = wrong | faults
                    gaps += [(row, at) for row in np.flatnonzero(np.isnan(values[:, at])).tolist()]
                else:
                    values[:, at] = _numbers(part[title])
                    gaps += [(row, at) for row in _nulls(part[title])]
        if missing and gaps:
            values = values.copy()
            values[tuple(np.transpose(gaps))] = np.nan
        for row, at in [] if missing else gaps:
            if row not in faults:
                faults[row] = gap_fault("the value is null", columns.features[at])
        texts = {
            role: texts_of(part[title], f"{name}, column {title!r}")
            for role, title in titles.items()
        }
        done += len(values)
        yield Batch(values, texts, done / rows, faults)


def texts_of(column: pa.Array, name: str) -> pa.Array:
    """Ids, labels or groups as text. Many programs write a UUID as 16 bytes and do not say so."""
    if isinstance(column, pa.DictionaryArray):
        return texts_of(column.dictionary, name).take(column.indices).fill_null("")
    if _stored(column).type == pa.binary(16):
        values = _stored(column).to_pylist()
        printable = all(v is None or (v.isascii() and v.decode().isprintable()) for v in values)
        if isinstance(column, pa.ExtensionArray) or not printable:
            column = pa.array([value and str(UUID(bytes=value)) for value in values], pa.string())
    return as_text(column, name)


def _from_lists(
    lists: pa.Array, title: str, width: int, dtype: np.dtype, faults: dict[int, Fault]
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """The values, and the row and column of each null."""
    whole = whole_lists(lists := _stored(lists), title, width, faults)
    flat = (lists if whole.all() else lists.filter(whole)).flatten()
    rows = np.flatnonzero(whole)
    gaps = [(int(rows[at // width]), at % width) for at in _nulls(flat)]
    if whole.all():
        return _numbers(flat).reshape(-1, width).astype(dtype, copy=False), gaps
    values = np.zeros((len(lists), width), dtype)
    values[whole] = _numbers(flat).reshape(-1, width)
    return values, gaps


def _numbers(array: pa.Array) -> np.ndarray:
    """The values, with zero for null, so that integers stay integers."""
    if pa.types.is_decimal(array.type):  # by way of text, since Arrow's direct cast misrounds
        array = array.cast(pa.string()).cast(pa.float64())
    if array.null_count:
        array = array.fill_null(pa.scalar(0).cast(array.type))
    return array.to_numpy(zero_copy_only=False)


def _nulls(array: pa.Array) -> list[int]:
    return pc.indices_nonzero(array.is_null()).to_pylist() if array.null_count else []
