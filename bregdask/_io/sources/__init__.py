"""One reader for each kind of source. All of them yield the same batches of rows."""

from bregdask._io.sources.arrays import open_npy, open_npz, open_zarr
from bregdask._io.sources.columns import Request
from bregdask._io.sources.files import expand, hash_files, kind_of
from bregdask._io.sources.parquet import open_parquet
from bregdask._io.sources.rows import Source
from bregdask._io.sources.stored import open_feature_store
from bregdask._io.sources.text import open_text

__all__ = ["expand", "hash_files", "open_source"]

_READERS = {
    "text": open_text,
    "parquet": open_parquet,
    "npy": open_npy,
    "npz": open_npz,
    "zarr": open_zarr,
    "store": open_feature_store,
}


def open_source(url: str, request: Request) -> Source:
    """Look at the start of a source, and settle what each of its columns is for."""
    return _READERS[kind_of(url)](url, request)
