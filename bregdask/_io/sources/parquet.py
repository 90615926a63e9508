"""Parquet files, with a column for each feature or one column of lists."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bregdask._errors import InputError, option
from bregdask._io.paths import public_name
from bregdask._io.sources.columns import Columns, Request, assign, check_width
from bregdask._io.sources.files import damaged, open_bytes
from bregdask._io.sources.rows import Batch, Fault, Source, as_text, batch_rows, feature_dtype

BAND = 192
LARGE_GROUP = 2**28

log = logging.getLogger("bregdask")


def open_parquet(url: str, request: Request) -> Source:
    name = public_name(url)
    with open_file(url) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
        if len(set(schema.names)) < len(schema.names):
            raise InputError(f"{name} has two columns of the same name. Rename one of them.")
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        index = [at for at, title in enumerate(schema.names) if title in indexes]
        has_lists = any(map(_is_list, schema.types))
        columns = assign(
            schema.names,
            Request(request.reading, request.optional) if has_lists else request,
            name,
            index,
        )
        lists = [at for at in columns.positions if _is_list(schema.field(at).type)]
        if lists:
            columns = _list_column(file, columns, lists, name)
    dtypes = {_dtype(schema.field(at), name) for at in columns.positions}
    dtype = feature_dtype(np.result_type(*dtypes), name)
    return Source(name, columns, dtype, rows, partial(_batches, url, columns, dtype))


@contextmanager
def open_file(url: str) -> Iterator[pq.ParquetFile]:
    with open_bytes(url) as (stream, _):
        try:
            # Without a buffer size Arrow reads each row group whole, and one may be the file.
            yield pq.ParquetFile(
                stream, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowInvalid, OSError) as error:
            if type(error) not in (pa.ArrowInvalid, OSError) or getattr(error, "errno", None):
                raise  # the disk or the network, which is worth a retry
            raise damaged(url, str(error).strip()) from None


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _list_column(file: pq.ParquetFile, columns: Columns, lists: list[int], name: str) -> Columns:
    """The columns of a file whose features are the lists, which must be of the usual length."""
    title, *others = (file.schema_arrow.names[at] for at in lists)
    if others:
        raise InputError(
            f"{name} has the list columns {title!r} and {others[0]!r}, and only one can hold the "
            f"features. Leave the rest out with {option('drop')}."
        )
    if unused := [repr(other) for other in columns.features if other != title]:
        log.warning(
            f"{name}: the features are the lists in {title!r}; left out {', '.join(unused[:8])}."
        )
    starts = (pc.list_value_length(part[0]) for part in file.iter_batches(16, columns=[title]))
    lengths = next((n.filter(pc.greater(n, 0)) for n in starts if pc.max(n).as_py()), None)
    if lengths is None:
        raise InputError(f"{name} has no values in column {title!r}. Export it again.")
    width = pc.mode(lengths)[0]["mode"].as_py()
    check_width(width, name)
    return Columns(list(range(1, width + 1)), lists, columns.roles, columns.titles)


def _dtype(column: pa.Field, name: str) -> np.dtype:
    kind = column.type.value_type if _is_list(column.type) else column.type
    if pa.types.is_decimal(kind):
        return np.dtype(np.float64)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return np.dtype(kind.to_pandas_dtype())
    raise InputError(
        f"{name}: column {column.name!r} holds {column.type}, and features must be numbers. Name "
        f"it with {option('label')}, {option('id')} or {option('group')}, or leave it out with "
        f"{option('drop')}."
    )


def _batches(url: str, columns: Columns, dtype: np.dtype) -> Iterator[Batch]:
    with open_file(url) as file:
        schema, width, done = file.schema_arrow, len(columns.features), 0
        features = [schema.field(at).name for at in columns.positions]
        titles = {role: schema.field(at).name for role, at in columns.roles.items()}
        listed = _is_list(schema.field(columns.positions[0]).type)
        # Each column has a cost for each batch, so very wide tables get batches of more bytes.
        size = batch_rows(width if listed else max(min(width, 512), width // 8))
        for part in _parts(file, list(dict.fromkeys([*features, *titles.values()])), size):
            faults: dict[int, Fault] = {}
            if listed:
                values = _from_lists(part[features[0]], features[0], width, dtype, faults)
            else:
                values = np.empty((width, len(part[features[0]])), dtype).T
                for at, title in enumerate(features):
                    values[:, at] = _numbers(part[title])
                    for row in _nulls(part[title]):
                        faults.setdefault(row, Fault("the value is null", title))
            texts = {
                role: as_text(part[title], f"{public_name(url)}, column {title!r}")
                for role, title in titles.items()
            }
            done += len(values)
            yield Batch(values, texts, done / file.metadata.num_rows, faults)


def _parts(file: pq.ParquetFile, titles: list[str], size: int) -> Iterator[dict[str, pa.Array]]:
    """These columns, so many rows at a time.

    Arrow holds up to a few megabytes for each column that it is reading. A large row group with
    many columns is therefore decoded a band of them at a time, by way of temporary files.
    """
    groups = range(file.num_row_groups)
    largest = max(file.metadata.row_group(group).total_byte_size for group in groups)
    if len(titles) <= BAND or largest <= LARGE_GROUP:
        yield from (_by_name(part) for part in file.iter_batches(size, columns=titles))
        return
    fields = file.schema_arrow
    for group in groups:
        with ExitStack() as stack:
            bands = []
            for start in range(0, len(titles), BAND):
                band = titles[start : start + BAND]
                spill = stack.enter_context(tempfile.TemporaryFile())
                with pa.ipc.new_stream(spill, pa.schema(map(fields.field, band))) as writer:
                    for part in file.iter_batches(size, [group], band):
                        writer.write(part)
                spill.seek(0)
                bands.append(pa.ipc.open_stream(spill))
            for parts in zip(*bands, strict=True):
                yield _by_name(*parts)


def _by_name(*parts: pa.RecordBatch) -> dict[str, pa.Array]:
    return {k: v for part in parts for k, v in zip(part.schema.names, part.columns, strict=True)}


def _from_lists(
    lists: pa.Array, title: str, width: int, dtype: np.dtype, faults: dict[int, Fault]
) -> np.ndarray:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    whole = lengths == width
    for row in np.flatnonzero(~whole).tolist():
        faults[row] = Fault(f"the list has {lengths[row]} values, not {width}", title)
    flat = (lists if whole.all() else lists.filter(whole)).flatten()
    rows = np.flatnonzero(whole)
    for at in _nulls(flat):
        faults.setdefault(int(rows[at // width]), Fault("the value is null", at % width + 1))
    if whole.all():
        return _numbers(flat).reshape(-1, width).astype(dtype, copy=False)
    values = np.zeros((len(lists), width), dtype)
    values[whole] = _numbers(flat).reshape(-1, width)
    return values


def _numbers(array: pa.Array) -> np.ndarray:
    """The values, with zero for null, so that integers stay integers."""
    if pa.types.is_decimal(array.type):  # by way of text, since Arrow's direct cast misrounds
        array = array.cast(pa.string()).cast(pa.float64())
    if array.null_count:
        array = array.fill_null(pa.scalar(0).cast(array.type))
    return array.to_numpy(zero_copy_only=False)


def _nulls(array: pa.Array) -> list[int]:
    return pc.indices_nonzero(array.is_null()).to_pylist() if array.null_count else []
