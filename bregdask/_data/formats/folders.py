"""Sources of several files: a folder of Parquet files, and a 10x Genomics matrix with its names."""

import re

from bregdask._data.formats.files import ZARR_METADATA
from bregdask._errors import InputError
from bregdask._store.paths import public_name, resolve
from bregdask._store.patterns import matching

_MATRIX = re.compile(r"matrix\.mtx(\.gz)?(?=$|::)")


def _inside(url: str, path: str) -> str:
    folder, mark, archive = url.partition("::")
    return f"{folder.rstrip('/')}/{path}{mark}{archive}"


def _exists(url: str) -> bool:
    filesystem, path = resolve(url)
    return filesystem.exists(path)


def parquet_parts(url: str) -> dict[str, str]:
    """The URL of each by its path in the folder, with part 2 before part 10."""
    if any(_exists(_inside(url, name)) for name in ZARR_METADATA):
        return {}
    if _exists(_inside(url, "_delta_log")) or _exists(_inside(url, "metadata/version-hint.text")):
        raise InputError(
            f"{public_name(url)} is a Delta or Iceberg table, whose files may hold deleted rows. "
            "Export it as plain Parquet."
        )
    filesystem, root = resolve(url)
    files = (
        each for each in matching(filesystem, root, ["**", "*"]) if each["type"] != "directory"
    )
    paths = {file["name"].removeprefix(root).lstrip("/") for file in files}
    parts = [
        p
        for p in paths
        if re.search(r"\.(parquet|parq|pq)$", p) and not re.search(r"(^|/)_[^=]*(/|$)", p)
    ]
    parts.sort(key=lambda path: (re.sub(r"\d+", lambda number: number[0].zfill(20), path), path))
    return {path: _inside(url, path) for path in parts}


def matrix_in(url: str) -> str | None:
    """The 10x matrix of a folder."""
    return next(
        filter(names_beside, (_inside(url, f"matrix.mtx{end}") for end in ("", ".gz"))), None
    )


def names_beside(url: str) -> list[str]:
    """The files of a 10x matrix's barcodes and genes. Any other file has none."""
    if not _MATRIX.search(url) or not _exists(url):
        return []
    found = []
    for stems in (["barcodes"], ["features", "genes"]):
        urls = (_MATRIX.sub(f"{stem}.tsv{end}", url) for stem in stems for end in ("", ".gz"))
        found += [*filter(_exists, urls)][:1]
    return found if len(found) == 2 else []
