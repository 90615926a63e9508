"""Arrays as sources, whichever format holds them: one matrix, or several arrays with names."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import xarray as xr

from bregdask._data.formats.columns import (
    TYPED,
    Request,
    assign,
    fold,
    is_position,
    not_for_sparse,
)
from bregdask._data.formats.files import damaged
from bregdask._data.formats.lists import refuse_features
from bregdask._data.formats.rows import Batch, Source, as_text, batch_rows, feature_dtype
from bregdask._data.wording import some
from bregdask._errors import InputError, option, suggest
from bregdask._options import Reading
from bregdask._preprocess.columns import option_of

_MAX_READ = 2**28
_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")

log = logging.getLogger("bregdask")


class Array(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Callable[[int], Iterator[Any]]  # given the rows in a block
    problem: str = ""  # why it cannot be read and the remedy, said only if it is wanted
    sparse: bool = False  # Its blocks are then CSR arrays, of any number of rows.
    names: Sequence[str] | None = None  # of a matrix's columns
    absent: Callable[[], str] | None = None  # says which chunks are not stored, if any are not


class Stream:
    """The values of a vector that comes in blocks, any number at a time."""

    def __init__(self, blocks: Iterator[np.ndarray]) -> None:
        self._blocks, self._held = blocks, np.empty(0, np.int8)

    def take(self, count: int) -> np.ndarray:
        parts = [self._held] if len(self._held) or not count else []
        while sum(map(len, parts)) < count:
            parts.append(next(self._blocks))
        taken, self._held = np.split(np.concatenate(parts) if parts[1:] else parts[0], [count])
        return taken


def unreadable(name: str, shape: tuple[int, ...], problem: str) -> Array:
    return Array(name, shape, np.dtype(float), lambda step: iter(()), problem)


def array_source(arrays: Array | dict[str, Array], request: Request, name: str) -> Source:
    """The matrix that holds the features. Options pick any other arrays as they would columns."""
    if isinstance(arrays, Array):
        refuse_features(request, arrays.name, "is a single array")
        return from_matrix(arrays, {}, request)
    keys = {fold(key): key for key in arrays} | {key: key for key in arrays}

    def key_of(spec: str) -> str | None:
        return keys.get(spec) or keys.get(fold(spec).strip("/"))

    picks = [(role, spec, key_of(spec)) for role, spec in request.specs()]
    for role, spec, key in picks:
        spared = request.optional or (not request.for_reference and option_of(role) == "keep")
        if not (key or spared or all(map(is_position, spec.split(",")))):
            flag = option(option_of(role))
            raise InputError(f"{name} has no array {spec!r} for {flag}. {suggest(spec, arrays)}")
    beside = {role: arrays[key] for role, _, key in picks if key and role != "drop"}
    wanted = request.reading.features
    chosen = wanted and key_of(wanted)
    if wanted and not chosen and request.for_reference:
        raise InputError(
            f"{name} has no array {wanted!r} for {option('features')}. {suggest(wanted, arrays)}"
        )
    picked = {key for _, _, key in picks}
    chosen = chosen or _only_matrix({k: v for k, v in arrays.items() if k not in picked}, name)
    dropped = [spec for role, spec, key in picks if key and role == "drop"]
    return from_matrix(arrays[chosen], beside, request.without(*beside, drop=dropped))


def _only_matrix(arrays: dict[str, Array], name: str) -> str:
    matrices = [key for key, array in arrays.items() if len(array.shape) > 1]
    # In MATLAB, a vector and a number have two dimensions too.
    matrices = [key for key in matrices if 1 not in arrays[key].shape[:2]] or matrices
    if len(matrices) != 1:
        listed = ", ".join(f"{key!r} {arrays[key].shape}" for key in list(arrays)[:12])
        raise InputError(
            f"{name} holds {listed or 'no other array'}, and one array of samples × features is "
            f"needed. Name it with {option('features')}, and the labels with {option('label')}."
        )
    if unused := [key for key in arrays if key not in matrices]:
        log.warning(
            f"{name}: the features are {matrices[0]!r}; left out {some(unused, 8)}. "
            f"Name such an array with {option('label')}, {option('id')} or {option('group')} to "
            f"use it."
        )
    return matrices[0]


def from_matrix(matrix: Array, beside: dict[str, Array], request: Request) -> Source:
    """`beside` has a vector for some roles, which are no longer in the request."""
    dtype = feature_dtype(_checked(matrix).dtype, matrix.name)
    if len(matrix.shape) != 2 or not matrix.shape[1]:
        raise InputError(
            f"{matrix.name} has shape {matrix.shape}, and features must be samples × features. "
            "Save x.reshape(len(x), -1) instead, or x.reshape(1, -1) for a single sample."
        )
    rows, width = matrix.shape
    matrix = complete(matrix, request.reading)
    beside = {role: complete(array, request.reading) for role, array in beside.items()}
    for array in beside.values():
        if _checked(array).shape not in ((rows,), (rows, 1), (1, rows)):
            turned = array.shape in ((width,), (width, 1), (1, width))
            raise InputError(
                f"{array.name} has shape {array.shape}, and needs one value for each of the "
                f"{rows:,} rows of {matrix.name}. "
                + (
                    "If the samples are its columns, save it transposed."
                    if turned
                    else "Choose another array."
                )
            )
    for name in map(option_of, beside):
        if matrix.sparse and name in TYPED:
            raise not_for_sparse(name, matrix.name)
    names = matrix.names or range(1, width + 1)
    columns = assign(names, request, matrix.name, sparse=matrix.sparse)
    columns.titles |= {role: array.name.rpartition("/")[2] for role, array in beside.items()}

    def batches() -> Iterator[Batch]:
        streams, done = {role: Stream(read_vector(array)) for role, array in beside.items()}, 0
        for block in matrix.blocks(batch_rows(width)):
            values, texts = columns.split(block)
            texts |= {role: stream.take(len(values)) for role, stream in streams.items()}
            done += len(values)
            yield Batch(values, {r: as_text(t, matrix.name) for r, t in texts.items()}, done / rows)

    return Source(matrix.name, columns, dtype, rows, batches, sparse=matrix.sparse)


def read_vector(array: Array, step: int = 2**16) -> Iterator[np.ndarray]:
    """The values of an array with one for each sample, so many at a time."""
    if _checked(array).sparse and 1 in array.shape:
        return (block.toarray().ravel() for block in array.blocks(step))
    if len(array.shape) == 2 and array.shape[0] == 1:
        ((row,),) = array.blocks(1)
        return sliced(row, step)
    if not array.shape or array.shape[1:] not in ((), (1,)):
        raise InputError(
            f"{array.name} has shape {array.shape}, and must hold one value for each sample. "
            "For one-hot labels, save y.argmax(axis=1) instead."
        )
    return (block.ravel() for block in array.blocks(step))


def _checked(array: Array) -> Array:
    if array.problem:
        raise InputError(f"{array.name} {array.problem}.")
    if array.dtype.hasobject and array.dtype.kind != "T":
        raise InputError(
            f"{array.name} holds pickled Python objects, which are never read since they can run "
            "code. Save it again with astype(float) or astype(str)."
        )
    return array


def in_blocks(
    read: Callable[[slice], Any], array: Any, chunk_rows: int, step: int
) -> Iterator[np.ndarray]:
    """The rows that `read` gives, so many at a time. `array` has their shape and type.

    Tall chunks are read in tall batches, so that each is decoded once or twice, not per block.
    """
    row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    tall = step * math.ceil(max(1, min(chunk_rows, _MAX_READ // row_bytes)) / step)
    for start in range(0, array.shape[0], tall):
        yield from sliced(read(slice(start, start + tall)), step)


def sliced(rows: np.ndarray, step: int) -> Iterator[np.ndarray]:
    return (rows[at : at + step] for at in range(0, len(rows), step))


def raw_blocks(
    stream: IO[bytes], url: str, shape: tuple[int, ...], dtype: np.dtype, step: int
) -> Iterator[np.ndarray]:
    """The rows of an array whose bytes come next in a stream, so many at a time."""
    width = math.prod(shape[1:])
    for start in range(0, shape[0], step):
        size = min(step, shape[0] - start) * width * dtype.itemsize
        if len(content := stream.read(size)) < size:
            raise damaged(url, f"it ends before its {shape[0]:,} rows do")
        yield np.frombuffer(content, dtype).reshape(-1, width)


def absent_chunks(stored: int, chunks: int, fill_value: object) -> str:
    """For `Array.absent`."""
    if stored >= chunks:
        return ""
    return (
        f"{chunks - stored:,} of {chunks:,} chunks are not stored, and would read as {fill_value}"
    )


def complete(array: Array, reading: Reading) -> Array:
    """The array, which stops before its first block if it lacks a chunk.

    A chunk that holds only the fill value may be left out, and looks just like one that was lost.
    """
    if array.absent is None or reading.absent_chunks == "fill":
        return array
    absent = array.absent

    def blocks(step: int) -> Iterator[Any]:
        if problem := absent():
            raise InputError(
                f"{array.name}: {problem}. If they do hold only that value, add "
                f"{option('absent_chunks', 'fill')}. Otherwise copy or write the array again."
            )
        yield from array.blocks(step)

    return array._replace(blocks=blocks, absent=None)


def unpacked(array: Array, attributes: Mapping[str, Any]) -> Array:
    """The array as xarray decodes it: scaled, and with NaN where a value is marked as missing."""
    packing = {key: np.squeeze(attributes[key]).tolist() for key in _PACKING if key in attributes}
    packing = {key: value for key, value in packing.items() if value == value}  # but for NaN
    if not packing or array.dtype.kind not in "iuf":
        return array
    # Scales keep their type, since that decides the precision of the result.
    packing |= {key: np.squeeze(attributes[key])[()] for key in _PACKING[:2] if key in packing}

    def decode(block: np.ndarray) -> np.ndarray:
        packed = xr.Dataset({"x": ("value", block.ravel(), dict(packing))})
        return xr.decode_cf(packed)["x"].values.reshape(block.shape)

    try:
        dtype = decode(np.zeros(1, array.dtype)).dtype
    except (TypeError, ValueError) as error:
        return array._replace(problem=f"has attributes that cannot unpack it ({error}). Fix them")
    return array._replace(dtype=dtype, blocks=lambda step: map(decode, array.blocks(step)))
