"""The formats that are a file of one array, or of several with names."""

from collections.abc import Callable
from functools import partial

from bregdask._data.formats.arrays.hdf5 import hdf5_arrays
from bregdask._data.formats.arrays.matlab import mat_arrays, mat_hdf5_arrays
from bregdask._data.formats.arrays.numpy_files import npy_array, npz_arrays
from bregdask._data.formats.arrays.safetensors import safetensors_arrays
from bregdask._data.formats.arrays.source import Array, from_one, from_several
from bregdask._data.formats.arrays.vecs import vecs_array
from bregdask._data.formats.columns import Request
from bregdask._data.formats.rows import Source
from bregdask._data.formats.sparse.npz import sparse_npz_array
from bregdask._store.paths import public_name

ONE: dict[str, Callable[[str], Array]] = {
    "npy": npy_array,
    "sparse-npz": sparse_npz_array,
    "fvecs": partial(vecs_array, "<f4"),
    "ivecs": partial(vecs_array, "<i4"),
    "bvecs": partial(vecs_array, "u1"),
}
SEVERAL: dict[str, Callable[[str], dict[str, Array]]] = {
    "npz": npz_arrays,
    "hdf5": hdf5_arrays,
    "mat": mat_arrays,
    "mat-hdf5": mat_hdf5_arrays,
    "safetensors": safetensors_arrays,
}


def open_arrays(kind: str, url: str, request: Request) -> Source:
    if kind in ONE:
        return from_one(ONE[kind](url), request)
    return from_several(SEVERAL[kind](url), request, public_name(url))


def only_array(kind: str, url: str) -> Array | None:
    """The array in a file that has just one."""
    if kind in ONE:
        return ONE[kind](url)
    arrays = list(SEVERAL[kind](url).values()) if kind in SEVERAL else []
    return arrays[0] if len(arrays) == 1 else None
