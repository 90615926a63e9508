"""Where measures are defined, and the search for rows that lie outside."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from bregdask._errors import option
from bregdask._kernels.blocks import Matrix
from bregdask._metrics.measure import Rule, chunks


def _values(x: Matrix) -> np.ndarray:
    return x.data[None] if issparse(x) else x


def _finite(x: Matrix) -> np.ndarray:
    return np.isfinite(_values(x))


def _moderate(x: Matrix) -> np.ndarray:
    return np.abs(_values(x)) <= 1e290


def _squares_fit(x: Matrix) -> np.ndarray:
    return np.abs(_values(x)) <= 3e153 / np.sqrt(x.shape[1])


def _not_zero(row_map: Callable[[np.ndarray], np.ndarray], x: Matrix) -> np.ndarray:
    if issparse(x):  # The maps that keep rows sparse take only 0 to 0.
        return np.diff(x.indptr) > 0
    return np.asarray(row_map(x).any(axis=1))


def _not_negative(x: Matrix) -> np.ndarray:
    return _values(x) >= 0


def _not_constant(x: np.ndarray) -> np.ndarray:
    return np.asarray((x != x[:, :1]).any(axis=1))


def has_direction(row_map: Callable[[np.ndarray], np.ndarray], problem: str, remedy: str) -> Rule:
    """The rule that a row's image is not the zero vector."""
    return Rule(partial(_not_zero, row_map), f"{problem}, so it has no direction", remedy)


_RESCALE = f"Bring the features into range with {option('scale')}"
FINITE = Rule(_finite, "is not a finite number", "Correct it", interval=True)
MODERATE = Rule(_moderate, "is beyond 1e290, where sums may overflow", _RESCALE, interval=True)
SQUARES_FIT = Rule(
    _squares_fit, "is so large that squared distances overflow", _RESCALE, interval=True
)
NOT_ZERO = has_direction(np.asarray, "is all zeros", "Use angle-l2 or euclidean")
PRODUCTS_FIT = Rule(_squares_fit, "is so large that dot products overflow", _RESCALE, interval=True)
NOT_CONSTANT = Rule(
    _not_constant,
    "has the same value in every feature, so it has no correlation",
    "Use euclidean or manhattan",
)
NOT_EMPTY = Rule(NOT_ZERO.holds, "is all zeros, so it has no feature to share", "Use manhattan")
HISTOGRAM = (
    FINITE,
    Rule(
        _not_negative,
        "is negative, which no count or share can be",
        "Use manhattan or cosine",
        interval=True,
    ),
    Rule(NOT_ZERO.holds, "is all zeros, so it cannot be divided by its sum", "Use manhattan"),
)


class Violation(NamedTuple):
    """Rows whose first broken rule is this one, with a column (-1: the whole row) and its value."""

    rule: Rule
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def violations(rule_sets: Sequence[Sequence[Rule]], x: Matrix) -> list[list[Violation]]:
    """For each set of rules, the rows that break it. A rule sees only rows valid so far."""
    found: list[list[Violation]] = [[] for _ in rule_sets]
    cleared = _cleared([rule for rules in rule_sets for rule in rules], x)
    if all(rule.problem in cleared for rules in rule_sets for rule in rules):
        return found
    for part, chunk in chunks(x):
        passed = set(cleared)  # problems that no row of the chunk has, which the sets share
        for rules, violated in zip(rule_sets, found, strict=True):
            rows, sound = np.arange(chunk.shape[0]) + part.start, chunk
            for rule in rules:
                if rule.problem in passed or not len(rows):
                    continue
                with np.errstate(all="ignore"):
                    holds = rule.holds(sound)
                if holds.all():
                    passed |= {rule.problem} if sound is chunk else set()
                    continue
                bad, columns = _first_faults(holds, sound)
                violated.append(Violation(rule, rows[bad], columns, sound[bad, columns]))
                kept = np.delete(np.arange(len(rows)), bad)
                rows, sound = rows[kept], sound[kept]
    return found


def _cleared(rules: Sequence[Rule], x: Matrix) -> set[str]:
    """The problems that the lowest and the highest value rule out, with no copy of the rows."""
    if issparse(x) or not x.size:
        return set()
    with np.errstate(all="ignore"):
        ends = np.array([[x.min()], [x.max()]], np.float64).repeat(x.shape[1], axis=1)
        return {rule.problem for rule in rules if rule.interval and rule.holds(ends).all()}


def _first_faults(holds: np.ndarray, x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The rows on which a rule fails, and the first column at fault in each."""
    if holds.ndim == 1:
        return (bad := np.flatnonzero(~holds)), np.full(len(bad), -1)
    if not issparse(x):
        return (bad := np.flatnonzero(~holds.all(axis=1))), holds[bad].argmin(axis=1)
    places = np.flatnonzero(~holds)
    bad, first = np.unique(np.searchsorted(x.indptr, places, "right") - 1, return_index=True)
    return bad, x.indices[places[first]]


def defined_rows(rules: Sequence[Rule], x: Matrix) -> np.ndarray:
    """The positions of the rows that satisfy every rule."""
    defined = np.ones(x.shape[0], bool)
    for violation in violations([rules], x)[0]:
        defined[violation.rows] = False
    return np.flatnonzero(defined)
