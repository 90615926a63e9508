"""One reader for each kind of source. All of them yield the same batches of rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bregdask._data.formats.arrays import hdf5, zarr_arrays
from bregdask._data.formats.arrays.files import ONE, SEVERAL, open_arrays
from bregdask._data.formats.columns import Request
from bregdask._data.formats.files import expand, hash_files
from bregdask._data.formats.kinds import kind_of
from bregdask._data.formats.rows import Source
from bregdask._data.formats.sparse.anndata import open_anndata_zarr, open_h5ad
from bregdask._data.formats.sparse.arff import open_sparse_arff
from bregdask._data.formats.sparse.libsvm import open_libsvm
from bregdask._data.formats.sparse.matrix_market import open_matrix_market
from bregdask._data.formats.stored import open_feature_store
from bregdask._data.formats.tabular.arrow import open_arrow
from bregdask._data.formats.tabular.excel import open_xls, open_xlsx
from bregdask._data.formats.tabular.parquet import open_parquet
from bregdask._data.formats.text.arff import open_arff
from bregdask._data.formats.text.delimited import open_text
from bregdask._data.formats.text.series import open_ts

__all__ = ["expand", "hash_files", "open_source"]


_READERS: dict[str, Callable[[str, Request], Source]] = {
    "text": open_text,
    "arff": open_arff,
    "ts": open_ts,
    "xlsx": open_xlsx,
    "xls": open_xls,
    "parquet": open_parquet,
    "arrow": open_arrow,
    **{kind: partial(open_arrays, kind) for kind in (*ONE, *SEVERAL)},
    "zarr": zarr_arrays.open_zarr,
    "zipped-zarr": zarr_arrays.open_zarr,
    "store": open_feature_store,
    "mtx": open_matrix_market,
    "libsvm": open_libsvm,
    "sparse-arff": open_sparse_arff,
    "h5ad": open_h5ad,
    "anndata-zarr": open_anndata_zarr,
}


def open_source(url: str, request: Request) -> Source:
    """Look at the start of a source, and settle what each of its columns is for."""
    kind = kind_of(url, request.reading.encoding)
    if kind == "libsvm" and request.reading.separator:  # a table with times of day looks the same
        kind = "text"
    elif kind == "hdf5":
        with hdf5.open_file(url) as root:
            kind = "h5ad" if _is_anndata(root) else kind
    elif kind in ("zarr", "zipped-zarr") and _is_anndata(zarr_arrays.zarr_node(url)):
        kind = "anndata-zarr"
    return _READERS[kind](url, request)


def _is_anndata(root: Any) -> bool:
    """Early versions of AnnData did not mark their files."""
    unmarked = hasattr(root, "keys") and all(key in root for key in ("X", "obs", "var"))
    return unmarked or root.attrs.get("encoding-type") == "anndata"
