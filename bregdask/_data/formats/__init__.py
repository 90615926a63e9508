"""One reader for each kind of source. All of them yield the same batches of rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bregdask._data.formats.arrays import hdf5, matlab, numpy_files, safetensors, vecs, zarr_arrays
from bregdask._data.formats.arrays.source import Array, array_source
from bregdask._data.formats.changes import hash_files
from bregdask._data.formats.columns import Request
from bregdask._data.formats.files import expand
from bregdask._data.formats.kinds import kind_of
from bregdask._data.formats.rows import Source
from bregdask._data.formats.sparse import anndata, libsvm, matrix_market, npz
from bregdask._data.formats.sparse.arff import sparse_arff_layout
from bregdask._data.formats.stored import open_feature_store
from bregdask._data.formats.tabular import (
    arrow,
    columnar,
    excel,
    json_lines,
    parquet,
    parquet_folder,
)
from bregdask._data.formats.text import arff, delimited, series
from bregdask._store.paths import public_name

__all__ = ["ARRAYS", "TABLES", "expand", "hash_files", "open_source"]

ARRAYS: dict[str, Callable[[str], Array | dict[str, Array]]] = {
    "npy": numpy_files.npy_array,
    "npz": numpy_files.npz_arrays,
    "sparse-npz": npz.sparse_npz_array,
    "fvecs": partial(vecs.vecs_array, "<f4"),
    "ivecs": partial(vecs.vecs_array, "<i4"),
    "bvecs": partial(vecs.vecs_array, "u1"),
    "hdf5": hdf5.hdf5_arrays,
    "mat": matlab.mat_arrays,
    "mat-hdf5": matlab.mat_hdf5_arrays,
    "safetensors": safetensors.safetensors_arrays,
}
TABLES = {
    "parquet": parquet.parquet_table,
    "parquet-folder": parquet_folder.parquet_folder_table,
    "arrow": arrow.arrow_table,
    "json-lines": json_lines.json_lines_table,
}
_READERS: dict[str, Callable[[str, Request], Source]] = {
    "text": partial(delimited.text_source, delimited.table_layout),
    "arff": partial(delimited.text_source, arff.arff_layout),
    "sparse-arff": partial(delimited.text_source, sparse_arff_layout),
    "ts": partial(delimited.text_source, series.ts_layout),
    "xlsx": excel.open_xlsx,
    "xls": excel.open_xls,
    "zarr": zarr_arrays.open_zarr,
    "store": open_feature_store,
    "mtx": matrix_market.open_matrix_market,
    "libsvm": libsvm.open_libsvm,
}


def open_source(url: str, request: Request) -> Source:
    """Look at the start of a source, and settle what each of its columns is for."""
    kind = kind_of(url, request.reading.encoding)
    if kind == "libsvm" and request.reading.separator:  # a table with times of day looks the same
        kind = "text"
    elif kind == "hdf5":
        with hdf5.open_file(url) as root:
            if _is_anndata(root):
                return anndata.AnnDataFile(root, url, request).source()
    elif kind == "zarr" and _is_anndata(root := zarr_arrays.zarr_node(url)):
        return anndata.AnnDataFile(root, url, request).source()
    if kind in ARRAYS:
        return array_source(ARRAYS[kind](url), request, public_name(url))
    if kind in TABLES:
        return columnar.table_source(TABLES[kind](url), request, public_name(url))
    return _READERS[kind](url, request)


def _is_anndata(root: Any) -> bool:
    """Early versions of AnnData did not mark their files."""
    unmarked = hasattr(root, "keys") and all(key in root for key in ("X", "obs", "var"))
    return unmarked or root.attrs.get("encoding-type") == "anndata"
