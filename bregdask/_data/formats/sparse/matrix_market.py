"""Matrix Market files. SciPy's reader does not stream, and is used only for their dense form."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import scipy

from bregdask._data.formats.arrays.source import Array, array_source, from_matrix, sliced
from bregdask._data.formats.columns import Request
from bregdask._data.formats.files import damaged, folder_kind, naming_damage
from bregdask._data.formats.folders import matrix_in, names_beside
from bregdask._data.formats.lists import refuse_features
from bregdask._data.formats.notation import as_numbers
from bregdask._data.formats.rows import Source
from bregdask._data.formats.sparse.compressed_rows import (
    Entries,
    Shape,
    checked_shape,
    sorted_by_row,
)
from bregdask._data.formats.text.lines import SplitLines, open_lines
from bregdask._errors import InputError
from bregdask._store.paths import public_name

_FIELDS = ("real", "double", "integer", "unsigned-integer", "pattern")
_MIRRORED = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}


def open_matrix_market(url: str, request: Request) -> Source:
    url = (matrix_in(url) if folder_kind(url) else None) or url
    name, encoding = public_name(url), request.reading.encoding
    with open_lines(url, encoding) as lines:
        banner = lines.line().lower().split()
        below = enumerate(chain(lines, [""]), 2)
        top, line = next((n, s) for n, s in below if not s or s.strip()[:1] not in ("", "%"))
    _, thing, form, field, symmetry = [*banner, "", "", "", "", "general"][:5]
    wanted, sizes = {"coordinate": 3, "array": 2}.get(form), line.split()
    if thing != "matrix" or not wanted or field not in _FIELDS or symmetry not in _MIRRORED:
        raise InputError(
            f"{name} starts with {' '.join(banner)[:80]!r}, and features must be a matrix of real "
            "numbers, as in '%%MatrixMarket matrix coordinate real general'. Export it as one."
        )
    if len(sizes) != wanted or not all(size.isdecimal() and len(size) < 19 for size in sizes):
        raise InputError(
            f"{name}, line {top}: {line.strip()[:40]!r} should give the rows, the columns"
            f"{' and the entries' * (wanted == 3)}. Correct it."
        )
    shape, dtype = checked_shape(map(int, sizes[:2]), name), np.dtype(np.float64)

    def entries() -> Iterator[Entries]:
        found, total = 0, int(sizes[2])
        with open_lines(url, encoding) as lines:
            for block in lines.words("%", sum(1 for _ in islice(lines, top))):
                rows, columns, values = _parsed(block, name, shape, field == "pattern")
                found += len(rows)
                yield rows, columns, values
                if sign := _MIRRORED[symmetry]:
                    apart = rows != columns
                    yield columns[apart], rows[apart], sign * values[apart]
        if found != total:
            raise damaged(url, f"it has {found:,} entries, and line {top} says {total:,}")

    def blocks(step: int) -> Iterator[Any]:
        if form == "coordinate":
            return sorted_by_row(name, shape, dtype, entries())
        with open_lines(url, encoding) as lines, naming_damage(url, ValueError, OverflowError):
            return sliced(scipy.io.mmread(lines.text), step)

    matrix = Array(name, shape, dtype, blocks, sparse=form == "coordinate")
    cells, genes = map(_first_cells, names_beside(url)) if names_beside(url) else ([], [])
    if not cells or not matrix.sparse or (len(cells), len(genes)) == shape != shape[::-1]:
        return array_source(matrix, request, name)
    if (len(genes), len(cells)) != shape:
        raise InputError(
            f"{name} has shape {shape}, and the files beside it name {len(genes):,} genes and "
            f"{len(cells):,} barcodes. Copy all three again."
        )

    def by_cell(step: int) -> Iterator[Any]:
        turned = ((columns, rows, values) for rows, columns, values in entries())
        return sorted_by_row(name, (len(cells), len(genes)), dtype, turned)

    refuse_features(request, name, "is a single array")
    matrix = matrix._replace(shape=shape[::-1], blocks=by_cell, names=genes)
    if request.reading.id or request.reading.ids or len(set(cells)) < len(cells):
        return from_matrix(matrix, {}, request)
    ids = np.array(cells, "T")
    barcodes = Array("barcodes", ids.shape, ids.dtype, partial(sliced, ids))
    return replace(from_matrix(matrix, {"id": barcodes}, request), barcodes=cells)


def _first_cells(url: str) -> list[str]:
    with open_lines(url, None) as lines:
        return [line.partition("\t")[0].strip() for line in lines if line.strip()]


def _parsed(block: SplitLines, name: str, shape: Shape, pattern: bool) -> Entries:
    each, (numbers, valid) = 3 - pattern, as_numbers(block.words)
    if not (wrong := block.counts != each).any():
        numbers = numbers.reshape(-1, each)
        places = numbers[:, :2]
        inside = (places >= 1) & (places <= shape) & (places == np.floor(places))
        wrong = ~(valid.reshape(-1, each).all(axis=1) & inside.all(axis=1))
    if wrong.any():
        at = wrong.argmax()
        words = block.words.slice(block.counts[:at].sum(), block.counts[at]).to_pylist()
        raise InputError(
            f"{name}, line {block.lines[at]}: {' '.join(words)[:60]!r} is no entry. Give a row "
            f"from 1 to {shape[0]:,}, a column from 1 to {shape[1]:,}"
            f"{' and a number' * (not pattern)}."
        )
    rows, columns = places.astype(np.int64).T - 1
    return rows, columns, np.ones(len(rows)) if pattern else numbers[:, 2]
