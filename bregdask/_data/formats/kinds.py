"""What kind of source a file or folder is, going by its content."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO

from bregdask._data.formats.compression import ZARR_METADATA, members
from bregdask._data.formats.files import folder_kind, open_bytes, open_seekable
from bregdask._errors import InputError
from bregdask._store.paths import public_name

_START, _LINE = 2**12, 2**16
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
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
_LIBSVM = re.compile(r"[-+\d.,eE]*(\s+qid:\d+)?(\s+\d+:[-+\d.eE]+)*")

_SAVE = "Save the features as CSV, Parquet, .npy or Zarr."
_IMAGE = "Extract features first, as `bregdask textures` does from a folder of images."
_PICKLE = "Pickles are never read, since they can run code. Save the array as .npy or safetensors."
_UNREAD = {
    rb"\x80[\x02-\x05]": ("a Python pickle", _PICKLE),
    rb"\x89PNG": ("a PNG image", _IMAGE),
    rb"\xff\xd8\xff": ("a JPEG image", _IMAGE),
    rb"GIF8[79]a": ("a GIF image", _IMAGE),
    rb"II\*\x00|MM\x00\*": ("a TIFF image", _IMAGE),
    rb"BM.{4}\x00{4}": ("a BMP image", _IMAGE),
    rb"RIFF.{4}WEBP": ("a WebP image", _IMAGE),
    rb"RIFF|ID3|OggS|fLaC|.{4}ftyp": ("sound or video", _SAVE),
    rb"%PDF-": ("a PDF document", _SAVE),
    rb"\x7fELF|MZ\x90\x00": ("a program", _SAVE),
    rb"SQLite format 3": ("an SQLite database", _SAVE),
    rb".{8}DUCK": ("a DuckDB database", _SAVE),
    rb"CDF[\x01\x02\x05]": ("a netCDF 3 file", "Save it as netCDF 4 or Zarr."),
    rb"ORC": ("an ORC file", _SAVE),
    rb"Obj\x01": ("an Avro file", _SAVE),
    rb"RD[XA][23]\n|X\n\x00\x00\x00[\x02\x03]": ("an R data file", _SAVE),
    rb"\$FL[23]": ("an SPSS file", _SAVE),
    rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00": ("a Stata file", _SAVE),
    rb"\x00{12}\xc2\xea\x81\x60": ("a SAS file", _SAVE),
    rb"GGUF": ("a GGUF model", _SAVE),
    rb"\xba\x16\x4f\x2f": ("a fastText model", "Give its .vec file."),
    rb"\d+ \d+\n": ("word2vec's binary format", "Save the vectors as text."),
    rb"\x00\x00[\x08\x09\x0b-\x0e][\x01-\x04]\x00": ("an IDX file, as of MNIST", _SAVE),
    rb".{257}ustar": ("a tar archive", "Unpack it."),
    rb"7z\xbc\xaf": ("a 7-Zip archive", "Unpack it."),
    rb"Rar!": ("a RAR archive", "Unpack it."),
    rb"\x04\x22\x4d\x18|\x1f[\x8b\x9d]|\x78[\x01\x5e\x9c\xda]": ("compressed", "Unpack it."),
}
_UNREAD_MEMBERS = {
    r"(.*/)?data\.pkl": ("a PyTorch checkpoint, which is a pickle", _PICKLE),
    r"xl/workbook\.bin": ("a binary Excel workbook", "Save it as .xlsx."),
    r"META-INF/manifest\.xml": ("an OpenDocument file", "Save it as .xlsx or CSV."),
    r"\[Content_Types\]\.xml": ("an Office document with no sheets", _SAVE),
}


def kind_of(url: str, encoding: str | None = None) -> str:
    """The key of a source's reader, or "binary". A folder is a "store" of ours, or "zarr"."""
    if kind := folder_kind(url):
        return kind
    if vecs := _VECS.search(public_name(url).partition("::")[0]):
        return vecs[1].lower()  # these have no signature, and do not say what type they hold
    with open_bytes(url) as (stream, _):
        start = stream.read(_START)
        if _is_text(start, marked := json.detect_encoding(start)):
            stream.seek(0)
            with io.TextIOWrapper(stream, marked, "replace") as text:
                return _kind_of_text(text)
    kind = next((k for mark, k in _SIGNATURES.items() if re.match(mark, start, re.S)), "binary")
    if kind == "binary" and url.lower().endswith(".mat") and start[2:4] == b"\0\0":
        return "mat"  # version 4 has no signature
    with suppress(LookupError):
        if kind == "binary" and encoding and _is_text(start, encoding):
            return "text"
    return _kind_of_archive(archived(url)) if kind == "zip" else kind


def _is_text(start: bytes, encoding: str) -> bool:
    if re.match(rb"%PDF-|\x80[\x02-\x05]|\x93NUMPY|PK\x03\x04", start):
        return False
    text = start.decode(encoding, "replace")
    if encoding.endswith(("-le", "-be")):  # guessed from zero bytes, which numbers have as well
        return 2 * len(re.findall(r"[\t-~]", text)) > len(text) and not _CONTROL.search(text)
    return "\0" not in text and len(_CONTROL.findall(text)) <= len(text) // 50


def _kind_of_text(text: IO[str]) -> str:
    first = text.readline(_LINE)
    if first.lower().startswith("%%matrixmarket"):
        return "mtx"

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


def archived(url: str) -> list[str]:
    """The files in a zip archive."""
    with open_seekable(url) as file, zipfile.ZipFile(file) as archive:
        return members(archive)


def _kind_of_archive(names: list[str]) -> str:
    if "xl/workbook.xml" in names:
        return "xlsx"
    if any(name.rpartition("/")[2] in ZARR_METADATA for name in names):
        return "zipped-zarr"
    if {"format.npy", "shape.npy", "data.npy"} <= set(names):
        return "sparse-npz"
    return "npz" if any(name.endswith(".npy") for name in names) else "binary"


def no_table(url: str) -> InputError:
    """Says what a file of the kind "binary" is."""
    name = public_name(url)
    with open_bytes(url) as (stream, _):
        start = stream.read(2**19)
    found = [told for mark, told in _UNREAD.items() if re.match(mark, start, re.S)]
    if start.startswith(b"PK"):
        names = archived(url)
        marks = _UNREAD_MEMBERS.items()
        found = [told for mark, told in marks if any(re.fullmatch(mark, n) for n in names)]
        shown = ", ".join(map(repr, names[:6])) + ", ..." * (len(names) > 6)
        remedy = f"Unpack it, or name one of them as in 'zip://{''.join(names[:1])}::{name}'."
        found.append((f"a zip archive of {len(names):,} files ({shown})", remedy))
    width = int.from_bytes(start[:4], "little")
    if width and start[:4] in (start[4 + size * width :][:4] for size in (1, 4)):
        remedy = "Its name must end in .fvecs, .ivecs or .bvecs, to give the type of its values."
        found.append((f"binary, and may hold vectors of {width:,} values", remedy))
    what, remedy = found[0] if found else (f"binary (it starts with {start[:8].hex(' ')})", _SAVE)
    return InputError(f"{name} is no table that bregdask reads: it is {what}. {remedy}")
