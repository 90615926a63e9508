"""The two loops that find the candidates among the pairs that share a feature.

Both add up a query's overlaps by going down the lists of its rarer features. `skim` then looks only
at the vectors that it met there, and at the few panels in which the common features alone could
make a candidate. `sweep` is for rows so long that most pairs meet: it tests every overlap, and can
serve the queries on both sides at once.

Each takes the queries from `start` against the lists of the columns from `first`. It stops when
`found` has too little room, and returns the next query and the number of candidates.
"""

import numpy as np

from bregdask._kernels.exact import MANHATTAN
from bregdask._kernels.jit import borrowing, kernel
from bregdask._kernels.memory import prefetch
from bregdask._kernels.screens.tile import lowest_bit
from bregdask._kernels.sparse.limits import (
    CUTOFF,
    FACTOR,
    OFFSET,
    SLOPE,
    Candidates,
    Limits,
    Rules,
    consider,
)
from bregdask._kernels.sparse.lists import Lists
from bregdask._kernels.sparse.operands import Vectors
from bregdask._kernels.sparse.panel import PANEL, add_common, reaching

BATCH = 128  # queries that `sweep` takes through a panel while it is in the cache
_AHEAD = 2  # lists between the one being fetched and the one being added


@borrowing
def _overlap(manhattan: bool, x: float, y: float) -> float:
    if not manhattan:
        return x * y
    return abs(min(max(y, min(x, x - x)), max(x, x - x)))


@borrowing
def _gather(
    vectors: Vectors, i: int, common: int, features: np.ndarray, values: np.ndarray, at: int
) -> int:
    """Write the query's common features from `at` on, and return where they end."""
    for p in range(vectors.starts[i], vectors.stops[i]):
        features[at], values[at] = vectors.features[p], vectors.values[p]
        at += vectors.features[p] < common
    return at


@borrowing
def _add_lists(manhattan: bool, vectors: Vectors, i: int, lists: Lists, line: np.ndarray) -> None:
    """Set `line` to the query's overlaps in the features that have lists."""
    starts, members, theirs, _ = lists
    for m in range(len(line)):
        line[m] = 0
    for p in range(vectors.starts[i], vectors.stops[i]):
        prefetch(starts, np.int64(vectors.features[min(p + 3 * _AHEAD, vectors.stops[i] - 1)]))
        later = vectors.features[min(p + _AHEAD, vectors.stops[i] - 1)]
        for r in range(starts[later], starts[later + 1], 32):
            prefetch(theirs, r)
            prefetch(theirs, r + 16)
            prefetch(members, r)
        x, feature = line.dtype.type(vectors.values[p]), vectors.features[p]
        start, stop = np.uint64(starts[feature]), np.uint64(starts[feature + 1])
        if manhattan:
            for q in range(start, stop):
                line[members[q]] += _overlap(True, x, theirs[q])
        else:
            for q in range(start, stop):
                line[members[q]] += x * theirs[q]


@borrowing
def _hits(
    rules: Rules, overlaps: np.ndarray, at: int, rows: Limits, i: int, columns: Limits, j: int
) -> int:
    """A bit for each of the pairs with the panel at slot `j` that need a closer look."""
    row = i // PANEL * 4 * PANEL + i % PANEL
    hits, sharing = reaching(overlaps, at, rows.tests, row, columns.tests, 4 * j, rules.both)
    return hits & sharing if rules.positive else hits


@kernel
def sweep(
    rules: Rules,
    rows: Limits,
    columns: Limits,
    lists: Lists,
    first: int,
    start: int,
    found: Candidates,
) -> tuple[int, int]:
    common, kind = lists.common, lists.values.dtype
    (panels, width, _), manhattan, count = common.shape, rules.kind == MANHATTAN, 0
    size = panels * PANEL
    last = min(len(rows.limit), first + size) if rules.triangle else len(rows.limit)
    stride = size + PANEL // 4  # so that the queries' panels do not crowd into one cache set
    overlaps, ends = np.empty(BATCH * stride, kind), np.zeros(BATCH + 1, np.int64)
    features = np.empty(BATCH * width + 1, np.uint32)
    values = np.empty(len(features), kind)
    while start < last and count + BATCH * size <= len(found.i):
        batch = min(BATCH, last - start)
        for b in range(batch):
            ends[b + 1] = _gather(rows.vectors, start + b, width, features, values, ends[b])
            line = overlaps[b * stride : b * stride + size]
            _add_lists(manhattan, rows.vectors, start + b, lists, line)
        for panel in range(max(0, start - first) // PANEL if rules.triangle else 0, panels):
            j, base = first + panel * PANEL, panel * width * PANEL
            for b in range(batch):
                i, at = start + b, b * stride + panel * PANEL
                add_common(
                    overlaps, at, common, base, features, values, ends[b], ends[b + 1], manhattan
                )
                hits = _hits(rules, overlaps, at, rows, i, columns, j)
                while hits:
                    lane = lowest_bit(hits)
                    hits &= hits - 1
                    if j + lane >= i or not rules.triangle:
                        overlap = np.float64(overlaps[at + lane])
                        count = consider(rules, rows, i, columns, j + lane, overlap, found, count)
        start += batch
    return (start if start < last else len(rows.limit)), count


@borrowing
def _fill_terms(columns: Limits, first: int, terms: np.ndarray, extremes: np.ndarray) -> None:
    """By vector its overlap, common norm, factor and offset; and by panel, their extremes.

    Those are the greatest norm, the greatest and the least factor, and the least offset.
    """
    for m in range(len(terms)):
        panel, lane = divmod(m, PANEL)
        test = columns.tests[first // PANEL + panel]
        terms[m, 0], terms[m, 1] = 0, columns.vectors.common_norm[first + m]
        terms[m, 2], terms[m, 3] = test[FACTOR, lane], test[OFFSET, lane]
        for row, term, sign in ((0, 1, 1), (1, 2, 1), (2, 2, -1), (3, 3, -1)):
            if lane == 0 or sign * terms[m, term] > sign * extremes[row, panel]:
                extremes[row, panel] = terms[m, term]


@kernel
def skim(
    rules: Rules,
    rows: Limits,
    columns: Limits,
    lists: Lists,
    first: int,
    start: int,
    found: Candidates,
) -> tuple[int, int]:
    starts, members, theirs, common = lists
    (panels, width, _), manhattan, count = common.shape, rules.kind == MANHATTAN, 0
    size, kind = min(panels * PANEL, len(columns.limit) - first), theirs.dtype
    terms, extremes = np.empty((size, 4), kind), np.empty((4, panels), kind)
    _fill_terms(columns, first, terms, extremes)
    met, last_met = np.empty(size + 1, np.uint32), np.full(panels * PANEL, -1, np.int32)
    features, values = np.empty(width + 1, np.uint32), np.empty(width + 1, kind)
    overlaps = np.empty(PANEL, kind)

    i = start
    while i < len(rows.limit) and count + size <= len(found.i):
        total = np.uint64(0)
        for p in range(rows.vectors.starts[i], rows.vectors.stops[i]):
            x, feature = kind.type(rows.vectors.values[p]), rows.vectors.features[p]
            for r in range(np.uint64(starts[feature]), np.uint64(starts[feature + 1])):
                member = members[r]
                terms[member, 0] += _overlap(manhattan, x, theirs[r])
                met[total] = member
                total += np.uint64(last_met[member] != i)
                last_met[member] = i
        stop = _gather(rows.vectors, i, width, features, values, 0)
        norm, test, lane = kind.type(rows.vectors.common_norm[i]), rows.tests[i // PANEL], i % PANEL
        slope, cutoff = test[SLOPE, lane], test[CUTOFF, lane]
        for place in range(total):
            member = met[place]
            overlap, terms[member, 0] = terms[member, 0], 0
            rest = slope * terms[member, 2] - terms[member, 3]
            if overlap + norm * terms[member, 1] + rest < cutoff:
                continue
            for c in range(stop):
                y = common[member // PANEL, features[c], member % PANEL]
                overlap += _overlap(manhattan, values[c], y)
            if overlap + rest >= cutoff:
                j = first + member
                count = consider(rules, rows, i, columns, j, np.float64(overlap), found, count)
                slope, cutoff = test[SLOPE, lane], test[CUTOFF, lane]
        factors = extremes[1 if slope > 0 else 2]
        for panel in range(panels if stop else 0):
            if norm * extremes[0, panel] + slope * factors[panel] - extremes[3, panel] < cutoff:
                continue
            j, overlaps[:] = first + panel * PANEL, 0
            base = panel * width * PANEL
            add_common(overlaps, 0, common, base, features, values, 0, stop, manhattan)
            hits = _hits(rules, overlaps, 0, rows, i, columns, j)
            while hits:
                at = lowest_bit(hits)
                hits &= hits - 1
                if last_met[panel * PANEL + at] != i:
                    overlap = overlaps[at]
                    count = consider(
                        rules, rows, i, columns, j + at, np.float64(overlap), found, count
                    )
                    slope, cutoff = test[SLOPE, lane], test[CUTOFF, lane]
        i += 1
    return i, count
