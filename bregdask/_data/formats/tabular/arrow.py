"""Arrow's IPC files and streams, which include Feather and the data sets of Hugging Face."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.feather

from bregdask._data.formats.files import naming_damage, open_seekable
from bregdask._data.formats.tabular.columnar import Table, by_name


def arrow_table(url: str) -> Table:
    with _open(url) as (schema, _):
        pass
    with _open(url, [0]) as (_, batches):  # neither form says how many rows it has
        return Table(schema, sum(map(len, batches)), partial(_parts, url))


@contextmanager
def _open(
    url: str, fields: list[int] | None = None
) -> Iterator[tuple[pa.Schema, Iterable[pa.RecordBatch]]]:
    options = pa.ipc.IpcReadOptions(included_fields=fields)
    with open_seekable(url) as file, naming_damage(url, pa.ArrowInvalid, OSError):
        start = file.read(4)
        file.seek(0)
        if start == b"FEA1":  # the first version of Feather, which can only be read whole
            with warnings.catch_warnings(action="ignore"):  # that it is deprecated
                table = pyarrow.feather.read_table(file, fields)
            yield table.schema, table.to_batches()
        elif start == b"ARRO":
            reader = pa.ipc.open_file(file, options=options)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        else:
            stream = pa.ipc.open_stream(file, options=options)
            yield stream.schema, stream


def _parts(url: str, titles: list[str], size: int) -> Iterator[dict[str, pa.Array]]:
    with _open(url) as (_, batches):
        for batch in batches:
            batch.validate(full=True)
            for start in range(0, len(batch), size):
                yield by_name(batch.select(titles).slice(start, size))
