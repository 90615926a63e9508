"""Parquet files."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from bregdask._data.formats.files import naming_damage, open_seekable
from bregdask._data.formats.rows import BATCH_BYTES
from bregdask._data.formats.tabular.columnar import Table, by_name

BAND = 192
LARGE_GROUP = 2**28


def parquet_table(url: str) -> Table:
    with _open(url) as file:
        return Table(file.schema_arrow, file.metadata.num_rows, partial(_read, url))


@contextmanager
def _open(url: str) -> Iterator[pq.ParquetFile]:
    with open_seekable(url) as stream, naming_damage(url, pa.ArrowInvalid, OSError):
        # Without a buffer size Arrow reads each row group whole, and one may be the file.
        yield pq.ParquetFile(
            stream, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        )


def _read(url: str, titles: list[str], size: int) -> Iterator[dict[str, pa.Array]]:
    with _open(url) as file:
        yield from _parts(file, titles, min(size, _rows_of_text(file, titles)))


def _rows_of_text(file: pq.ParquetFile, titles: list[str]) -> int:
    """How many rows of these columns' text make a batch, going by the first row group."""
    if not file.num_row_groups:
        return 1
    group, wanted = file.metadata.row_group(0), set(titles)
    columns = (group.column(at) for at in range(group.num_columns))
    texts = (c for c in columns if c.physical_type == "BYTE_ARRAY" and c.path_in_schema in wanted)
    size = sum(column.total_uncompressed_size for column in texts)
    return max(1, BATCH_BYTES * max(group.num_rows, 1) // max(size, 1))


def _parts(file: pq.ParquetFile, titles: list[str], size: int) -> Iterator[dict[str, pa.Array]]:
    """These columns, so many rows at a time.

    Arrow holds up to a few megabytes for each column that it is reading. A large row group with
    many columns is therefore decoded a band of them at a time, by way of temporary files.
    """
    groups = range(file.num_row_groups)
    largest = max((file.metadata.row_group(n).total_byte_size for n in groups), default=0)
    if len(titles) <= BAND or largest <= LARGE_GROUP:
        yield from (by_name(part) for part in file.iter_batches(size, columns=titles))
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
                yield by_name(*parts)
