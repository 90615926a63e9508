"""Files of labels or groups, with one for each row of the sources."""

import csv
import logging

import pyarrow as pa
import pyarrow.compute as pc
import zarr

from bregdask._errors import InputError
from bregdask._io.sources.arrays import npy_array, read_vector, zarr_array, zarr_node
from bregdask._io.sources.files import expand, kind_of, public_name
from bregdask._io.sources.parquet import open_file
from bregdask._io.sources.rows import as_text
from bregdask._io.sources.text import open_lines, read_line
from bregdask._options import Reading

log = logging.getLogger("bregdask")


def read_labels(pattern: str, role: str, rows: int, reading: Reading) -> pa.ChunkedArray:
    """The text for each of so many rows. The files that a glob matches are joined."""
    name, urls = public_name(pattern), expand([pattern])
    files = [pa.chunked_array(_read(url, role, reading.encoding), pa.string()) for url in urls]
    count = sum(map(len, files))
    if count == rows + len(files) and all(
        kind_of(url) == "text" and len(file) and (reading.header or _starts_alone(file))
        for url, file in zip(urls, files, strict=True)
    ):
        log.warning(f"{name}: took the first line, {files[0][0].as_py()!r}, for a header.")
        files = [file[1:] for file in files]
    elif count != rows:
        raise InputError(
            f"{name} has {count:,} {role}s for {rows:,} rows. It needs one for each row, in the "
            "same order. If a first line is a header, add --header."
        )
    return pa.chunked_array([chunk for file in files for chunk in file.chunks], pa.string())


def _starts_alone(values: pa.ChunkedArray) -> bool:
    return pc.sum(pc.equal(values, values[0])).as_py() == 1


def _read(url: str, role: str, encoding: str | None) -> list[pa.Array]:
    name, kind = public_name(url), kind_of(url)
    if kind == "npy":
        return [as_text(block, name) for block in read_vector(npy_array(url))]
    if kind == "zarr" and isinstance(node := zarr_node(url), zarr.Array):
        return [as_text(block, name) for block in read_vector(zarr_array(node, name))]
    if kind == "parquet":
        with open_file(url) as file:
            if len(file.schema_arrow) == 1:
                return [as_text(part[0], name) for part in file.iter_batches()]
    if kind == "text":
        with open_lines(url, encoding) as (text, _):
            lines = [line.rstrip("\n") for line in iter(lambda: read_line(text, name), "")]
        while lines and not lines[-1].strip():
            lines.pop()
        if not name.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
            return [pa.array(lines, pa.string())]
        table = list(csv.reader(lines, delimiter="\t" if ".tsv" in name.lower() else ","))
        index = bool(table) and len(table[0]) == 2 and not table[0][0]  # as pandas writes
        if all(len(cells) <= 1 + index for cells in table):
            return [pa.array(["".join(cells[index:]) for cells in table], pa.string())]
    raise InputError(
        f"{name} must hold just one {role} for each row. Save them as one column of text, "
        "Parquet, .npy or Zarr."
    )
