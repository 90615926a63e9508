"""MATLAB's .mat files: versions 4 to 7 by SciPy, and 7.3, which is HDF5 with its axes reversed."""

import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy
from scipy.sparse import csr_array, issparse

from bregdask._data.formats.arrays import hdf5
from bregdask._data.formats.arrays.source import Array, sliced, unreadable
from bregdask._data.formats.files import naming_damage, open_seekable
from bregdask._data.formats.sparse.compressed_rows import compressed
from bregdask._errors import InputError
from bregdask._store.paths import public_name
from bregdask._store.sparse_array import chunks_of

_NUMERIC = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_OTHER = (
    "is neither numbers nor a cell array of texts. Convert it in MATLAB with table2array, "
    "cell2mat or cellstr"
)


def mat_arrays(url: str) -> dict[str, Array]:
    """SciPy reads a variable whole. Each is read again when wanted, and none is held till then."""

    def blocks(key: str, step: int) -> Iterator[np.ndarray]:
        return sliced(dict(_variables(url, [key.partition("/")[0]]))[key], step)

    def sparse_blocks(key: str, step: int) -> Iterator[csr_array]:
        x = csr_array(dict(_variables(url, [key.partition("/")[0]]))[key])
        return (x[chunk.start : chunk.stop] for chunk in chunks_of(np.diff(x.indptr)))

    def array(key: str, value: Any) -> Array:
        name = f"{public_name(url)}/{key}"
        if type(value) is np.ndarray and value.dtype.kind in "biufcUT":
            return Array(name, value.shape, value.dtype, partial(blocks, key))
        if issparse(value):
            return Array(name, value.shape, value.dtype, partial(sparse_blocks, key), sparse=True)
        return unreadable(name, getattr(value, "shape", ()), _OTHER)

    return {key: array(key, value) for key, value in _variables(url)}


def _variables(url: str, names: list[str] | None = None) -> Iterator[tuple[str, Any]]:
    errors = OSError, ValueError, TypeError, IndexError, zlib.error, scipy.io.matlab.MatReadError
    with open_seekable(url) as file, naming_damage(url, *errors):
        found = scipy.io.loadmat(file, variable_names=names)
    for key, value in found.items():
        if not key.startswith("__"):
            yield from _flattened(key, value)


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The name and values of a variable, or of each field of a struct."""
    kind = value.dtype.kind if type(value) is np.ndarray else None
    if kind and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _flattened(f"{key}/{field}", value[field].item())
    elif kind == "O" and all(map(_is_one_value, value.flat)):
        texts = [_as_text(cell.item()) if cell.size else "" for cell in value.flat]
        yield key, np.array(texts, hdf5.TEXT).reshape(value.shape)
    elif issparse(value) and 1 in value.shape:  # such as labels
        yield key, value.toarray()
    else:  # MATLAB pads the rows of a char matrix.
        yield key, np.strings.rstrip(value) if kind == "U" else value


def _is_one_value(cell: Any) -> bool:
    return type(cell) is np.ndarray and cell.size <= 1 and cell.dtype.kind in "Ubiuf"


def _as_text(value: str | float) -> str:
    return value if isinstance(value, str) else str(value).removesuffix(".0")


def mat_hdf5_arrays(url: str) -> dict[str, Array]:
    with hdf5.open_file(url, "a MATLAB 7.3 file") as file:
        return dict(_members(file, url))


def _members(group: Any, url: str) -> Iterator[tuple[str, Array]]:
    for title in group:
        if title.startswith("#") or hasattr(group.get(title, getlink=True), "path"):
            continue  # MATLAB's own bookkeeping, or a link
        node = group[title]
        name, key, kind = public_name(url) + node.name, node.name[1:], _class_of(node)
        if "MATLAB_sparse" in node.attrs:
            shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
            if "data" in node:
                parts = [hdf5.hdf5_array(node[part], url) for part in ("jc", "ir", "data")]
                yield key, compressed(name, shape, False, parts)
            else:
                yield key, unreadable(name, shape, "holds only zeros. Choose another array")
        elif not hdf5.is_dataset(node):
            yield from _members(node, url)
        elif node.attrs.get("MATLAB_empty"):
            continue
        elif kind in _NUMERIC:
            yield key, hdf5.hdf5_array(node, url, transposed=True)
        elif kind in ("char", "cell"):
            shape = node.shape[:0:-1] if kind == "char" else node.shape[::-1]
            yield key, Array(name, shape, hdf5.TEXT, partial(_texts, url, key))
        else:
            yield key, unreadable(name, (), _OTHER)


def _class_of(node: Any) -> str:
    kind = node.attrs.get("MATLAB_class", "double")
    return kind.decode() if isinstance(kind, bytes) else kind


def _texts(url: str, key: str, step: int) -> Iterator[np.ndarray]:
    """The rows of a char matrix, or the cells of a cell array."""

    def decoded(codes: np.ndarray) -> str:
        return codes.astype("<u2").tobytes().decode("utf-16-le", "replace").rstrip()

    def text_of(cell: Any) -> str:
        if cell.attrs.get("MATLAB_empty"):
            return ""
        if _class_of(cell) == "char":
            return decoded(cell[()])
        if _class_of(cell) in _NUMERIC and getattr(cell, "size", 0) == 1:
            return _as_text(cell[()].item())
        raise InputError(f"{public_name(url)}/{key} {_OTHER}.")

    with hdf5.open_file(url) as file:
        values = file[key][()].T
        if _class_of(file[key]) == "char":
            return sliced(np.array(list(map(decoded, values)), hdf5.TEXT), step)
        texts = [text_of(file[reference]) for reference in values.flat]
        return sliced(np.array(texts, hdf5.TEXT).reshape(values.shape), step)
