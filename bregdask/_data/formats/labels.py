"""Files of labels or groups, with one for each row of the sources."""

import logging
import re

import pyarrow as pa
import pyarrow.compute as pc
import zarr

from bregdask._data.duplicate_groups import duplicate_groups
from bregdask._data.formats import ARRAYS, TABLES
from bregdask._data.formats.arrays.source import complete, read_vector
from bregdask._data.formats.arrays.zarr_arrays import zarr_array, zarr_node
from bregdask._data.formats.files import expand
from bregdask._data.formats.kinds import kind_of
from bregdask._data.formats.rows import as_text
from bregdask._data.formats.tabular.columnar import texts_of
from bregdask._data.formats.text.dialect import lenient_rows
from bregdask._data.formats.text.lines import open_lines
from bregdask._errors import InputError, option
from bregdask._options import Reading
from bregdask._store.paths import public_name
from bregdask._store.store import open_store

_TEXT = ("text", "libsvm")  # an id such as 1:2 looks like the latter
_SEPARATORS = {".csv": ",", ".tsv": "\t"}

log = logging.getLogger("bregdask")


def read_labels(pattern: str, role: str, rows: int, reading: Reading) -> pa.ChunkedArray:
    """The text for each of so many rows. The files that a glob matches are joined."""
    name, urls = public_name(pattern), expand([pattern])
    if role == "group" and len(urls) == 1 and kind_of(urls[0]) == "store":
        return pa.chunked_array([as_text(duplicate_groups(open_store(urls[0]), rows, name), name)])
    files = [pa.chunked_array(_read(url, role, reading), pa.string()) for url in urls]
    count = sum(map(len, files))
    if count != rows and all(kind_of(url, reading.encoding) in _TEXT for url in urls):
        files = _without_extras(files, rows, reading.header, name)
    if sum(map(len, files)) != rows:
        raise InputError(
            f"{name} has {count:,} {role}s for {rows:,} rows. It needs one for each row, in the "
            f"same order, and no title. If its first line is a header, add "
            f"{option('header', True)}."
        )
    return pa.chunked_array([chunk for file in files for chunk in file.chunks], pa.string())


def _without_extras(
    files: list[pa.ChunkedArray], rows: int, header: bool | None, name: str
) -> list[pa.ChunkedArray]:
    """The files less their empty lines or headers, if that leaves one value for each row."""
    filled = [file.filter(pc.not_equal(file, "")) for file in files]
    for kept in (files, filled):  # an empty line may well be a missing label
        count = sum(map(len, kept))
        if count == rows and not header:
            return kept
        if count == rows + len(kept) and all(len(f) and (header or _starts_alone(f)) for f in kept):
            log.warning(f"{name}: took the first line, {kept[0][0].as_py()!r}, for a header.")
            return [file[1:] for file in kept]
    return files


def _starts_alone(values: pa.ChunkedArray) -> bool:
    return pc.sum(pc.equal(values, values[0])).as_py() == 1


def _read(url: str, role: str, reading: Reading) -> list[pa.Array]:
    name, kind = public_name(url), kind_of(url, reading.encoding)
    found = ARRAYS[kind](url) if kind in ARRAYS else {}
    if kind == "zarr" and isinstance(node := zarr_node(url), zarr.Array):
        found = zarr_array(node, name, url)
    if len(arrays := list(found.values()) if isinstance(found, dict) else [found]) == 1:
        return [as_text(block, name) for block in read_vector(complete(arrays[0], reading))]
    if kind in TABLES and len(titles := (table := TABLES[kind](url)).schema.names) == 1:
        return [texts_of(part[titles[0]], name) for part in table.parts(titles, 2**16)]
    if kind in _TEXT:
        with open_lines(url, reading.encoding) as file:
            lines = list(file)
        while lines and not lines[-1].strip():
            lines.pop()
        separator = _SEPARATORS.get(re.sub(r"\.(gz|bz2|xz|zst|zip)$", "", name.lower())[-4:])
        rows = lenient_rows(lines, separator, name) if separator else [[s] for s in lines]
        index = bool(rows) and len(rows[0]) == 2 and not rows[0][0]  # as pandas writes
        if not any("".join(cells[1 + index :]).strip() for cells in rows):
            return [pa.array(["".join(cells[index:]).strip() for cells in rows], pa.string())]
    raise InputError(
        f"{name} must hold just one {role} for each row. Save them as one column of text, "
        "Parquet, .npy or Zarr."
    )
