"""ARFF whose rows list only their values that are not 0, as in {0 1.5, 2 2, 3 oak}."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array

from bregdask._data.formats.cells import NUMBER, Cells
from bregdask._data.formats.columns import Request, assign
from bregdask._data.formats.faults import Fault
from bregdask._data.formats.lists import refuse_features
from bregdask._data.formats.notation import Notation, as_numbers
from bregdask._data.formats.rows import Batch
from bregdask._data.formats.text.arff import (
    Arff,
    Attribute,
    omitted_value,
    read_header,
    refuse_class,
    sparse_entries,
)
from bregdask._data.formats.text.dialect import Row, RowError
from bregdask._data.formats.text.layout import Layout
from bregdask._errors import InputError, option


class _Unsplit(Arff):
    """Leaves each row whole, for `_entries`."""

    def cells(self, line: str) -> Cells:
        return [] if line.lstrip().startswith("%") else [line.strip()]


def sparse_arff_layout(lines: Iterator[str], request: Request, name: str) -> Layout:
    refuse_features(request, name, "is ARFF")
    attributes, skip = read_header(lines, name, sparse=True)
    names = [each.name for each in attributes]
    columns = assign(names, request, name, sparse=True)
    for at in columns.positions:
        omitted = omitted_value(attributes[at])
        if not NUMBER.fullmatch(omitted) or float(omitted.replace(",", ".")):
            raise InputError(
                f"{name}: the attribute {names[at]!r} is {attributes[at].kind[:40]}, and a sparse "
                f"feature must be a number that is 0 where it is omitted. Name it with "
                f"{option('label')}, {option('id')}, {option('group')} or {option('keep')}, or "
                f"leave it out with {option('drop')}."
            )
    refuse_class(attributes[-1], columns, request, name)
    parse = partial(_parse, attributes)
    return Layout(_Unsplit(","), Notation(), skip, len(names), 0, columns, parse_sparse=parse)


def _entries(line: str, width: int) -> list[tuple[int, str]]:
    if not line.startswith("{"):  # A file may have full rows as well.
        if len(cells := Arff(",").cells(line)) != width:
            raise RowError(f"the row has {len(cells)} cell(s), and there are {width} attributes")
        return list(enumerate(map(str.strip, cells)))
    return sparse_entries(line, width)


def _parse(attributes: list[Attribute], given: Iterable[tuple[int, Row]], layout: Layout) -> Batch:
    lines, columns = {number: row.cells[0] for number, row in given}, layout.columns
    faults, entries, counts = {}, [], []
    for row, line in enumerate(lines.values()):
        try:
            own = _entries(line, layout.width)
        except RowError as error:
            faults[row], own = Fault(str(error)), []
        entries += own
        counts.append(len(own))
    rows = np.repeat(np.arange(len(lines)), np.array(counts, int))
    indices = np.array([index for index, _ in entries], np.int64)
    cells = pa.array([cell for _, cell in entries], pa.string())
    texts = {}
    for role, at in columns.roles.items():
        column = np.full(len(lines), omitted_value(attributes[at]), object)
        column[rows[indices == at]] = cells.filter(indices == at).to_pylist()
        texts[role] = layout.dialect.with_gaps(pa.array(column, pa.string()))
    wanted = np.flatnonzero(np.isin(indices, np.asarray(columns.positions)))
    values, valid = as_numbers(cells.take(wanted))
    for at in wanted[~valid][::-1].tolist():
        index, cell = entries[at]
        faults[int(rows[at])] = Fault(f"{cell[:60]!r} is not a number", attributes[index].name)
    places = rows[wanted], indices[wanted]
    x, _ = columns.split(coo_array((values, places), (len(lines), layout.width)))
    return Batch(x, texts, 0, faults, np.array(list(lines)))
