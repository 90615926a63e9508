"""What kind of source a file or folder is, going by its content."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from bregdask._data.formats.files import (
    ZARR_METADATA,
    archived,
    decoded,
    folder_kind,
    no_table,
    open_bytes,
)
from bregdask._data.formats.folders import matrix_in, parquet_parts
from bregdask._data.wording import some
from bregdask._errors import InputError
from bregdask._store.paths import public_name

_LINE = 2**16
_SIGNATURES = {
    rb"PAR1": "parquet",
    rb"\x93NUMPY": "npy",
    rb"PK\x03\x04": "zip",
    rb"ARROW1|FEA1|\xff\xff\xff\xff.{3}\x00": "arrow",
    rb"MATLAB 7\.3": "mat-hdf5",
    rb".{124}(\x00\x01IM|\x01\x00MI)": "mat",
    rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n": "hdf5",
    rb"\xd0\xcf\x11\xe0": "xls",
    rb'.{4}\x00{4}\{\s*"': "safetensors",
}
_VECS = re.compile(r"\.([fib]vecs)(\.(gz|bz2|xz|zst|zip))?$", re.IGNORECASE)
_TS_KEYS = r"@(problemname|timestamps|univariate|equallength|serieslength|classlabel|targetlabel)\s"
_LIBSVM = re.compile(r"([-+\d.,eE]*|qid:\d+|\d+:[-+\d.eE]+)(\s+qid:\d+)?(\s+\d+:[-+\d.eE]+)*")


def kind_of(url: str, encoding: str | None = None) -> str:
    """The key of a source's reader. A folder of no other kind is taken for "zarr"."""
    if (kind := folder_kind(url)) == "zarr":
        return "mtx" if matrix_in(url) else "parquet-folder" if parquet_parts(url) else kind
    if kind:
        return kind
    if vecs := _VECS.search(public_name(url).partition("::")[0]):
        return vecs[1].lower()  # these have no signature, and do not say what type they hold
    with open_bytes(url) as (stream, _):
        start = (content := io.BufferedReader(stream)).peek()
        # Each binary format has a zero byte near its start, and a header such as PAR1 has none.
        for mark, kind in _SIGNATURES.items() if b"\0" in start else ():
            if re.match(mark, start, re.DOTALL):
                return _kind_of_archive(url) if kind == "zip" else kind
        if url.lower().endswith(".mat") and start[2:4] == b"\0\0":
            return "mat"  # version 4 has no signature
        text = decoded(content, encoding, "replace")
        if "\0" in start.decode(text.encoding, "replace"):
            raise no_table(url, "it holds zero bytes")
        return _kind_of_text(text)


def _kind_of_text(text: TextIO) -> str:
    first = text.readline(_LINE)
    if first.lower().startswith("%%matrixmarket"):
        return "mtx"
    if re.match(r'\s*\{\s*"[^"]*"\s*:', first):
        return "json-lines"

    def content() -> Iterator[str]:
        line, whole = first, True
        while line:
            if whole and line.strip() and line.lstrip()[0] not in "%#":
                yield line.strip() if len(line) < _LINE else line.rpartition(" ")[0]
            whole, line = line.endswith("\n"), text.readline(_LINE)

    lines = content()
    top: list[str] = []
    for line in islice(lines, 5):
        if re.match(_TS_KEYS, line, re.IGNORECASE):
            return "ts"
        if re.match(r"@(relation|attribute)\s", line, re.IGNORECASE):
            next((line for line in lines if line.lower().startswith("@data")), None)
            return "sparse-arff" if next(lines, "").startswith("{") else "arff"
        top.append(line.partition("#")[0].rstrip())
    sparse = any(":" in line for line in top) and all(map(_LIBSVM.fullmatch, top))
    return "libsvm" if sparse else "text"


def _kind_of_archive(url: str) -> str:
    names = archived(url)
    if "xl/workbook.xml" in names:
        return "xlsx"
    if any(name.rpartition("/")[2] in ZARR_METADATA for name in names):
        return "zarr"
    if {"format.npy", "shape.npy", "data.npy"} <= set(names):
        return "sparse-npz"
    if any(name.endswith(".npy") for name in names):
        return "npz"
    name = public_name(url)
    raise InputError(
        f"{name} is a zip archive of {len(names):,} files ({some(names)}). If one is a table, name "
        f"it as in 'zip://{''.join(names[:1])}::{name}'. Otherwise save the features as CSV, "
        "Parquet, .npy or Zarr."
    )
