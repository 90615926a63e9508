"""Whether new rows differ from the training rows, and in which columns.

Each test gives a p-value and a size: the share of rows that lie elsewhere, adjusted for chance.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy
import xarray as xr

from bregdask._data.column_types import column_name
from bregdask._model.model import Member
from bregdask._preprocess.columns import Name
from bregdask._preprocess.encoding import Encoding
from bregdask._results.scores import DRIFT_ROWS, UNLIKE
from bregdask._results.statistics import FEWEST_EXPECTED, pooled
from bregdask._results.wording import amount
from bregdask._store.sparse_array import sparse_rows
from bregdask._tasks.graphs import compute
from bregdask._tasks.rows import Rows

LEVEL, SIZE = 0.01, 0.1
_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 4096, 256, 2**20  # of a sample
_VALUES_A_TASK = 2**22


class _Test(NamedTuple):
    column: Name | None  # None for novelty
    p: float
    size: float
    note: Callable[[], str] = str
    partial: bool = False  # whether it saw so few of the rows that its size counts only with its p


def _sampled(rows: int, width: int) -> np.ndarray:
    most = int(np.clip(_MOST_VALUES // width, _FEWEST_ROWS, _MOST_ROWS))
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))


def sample_of(rows: Rows) -> np.ndarray:
    """All that drift needs of some rows. In float32, so that rounding is no difference."""
    rows = rows.take(_sampled(len(rows), rows.width))
    starts = np.unique(rows.positions * rows.width // _VALUES_A_TASK, return_index=True)[1]
    chunks = [range(*ends) for ends in pairwise([*starts, len(rows)])]
    return np.concatenate(compute(*rows.map("sample", _rounded, chunks)))


def _rounded(x: np.ndarray) -> np.ndarray:
    largest = np.finfo(np.float32).max
    return np.clip(np.asarray(x, np.float64), -largest, largest).astype(np.float32)


def drift_variables(
    training: xr.Dataset,
    sample: Callable[[], np.ndarray],
    groups: Callable[[], np.ndarray],
    member: Member,
    rows: Rows,
    novelty: np.ndarray,
) -> dict[str, Any]:
    """`sample` gives the `sample_of` the training set, and `groups` a code for each of its rows.

    `novelty` is that under `member`.
    """
    dense = sparse_rows(training.variables["features"]) is None
    encoding = Encoding.of(training) if dense else Encoding([], [])
    features: dict[Name, list[int]] = defaultdict(list)
    for at, column in enumerate(encoding.columns):
        if encoding.derived.get(column) != "date":  # New rows are always later.
            features[column].append(at)
    tests: list[_Test] = []
    if len(rows) >= DRIFT_ROWS:
        # Later dates make every row a little novel, too.
        least = UNLIKE if "date" in encoding.derived.values() else 0
        count, width = training["features"].shape
        # A whitening or a supervised transform draws the rows that it was fitted on together.
        learns = member.whitening or (member.transform and member.transform.supervised)
        allowed, effects = width**1.5 / (2 * count) if learns else 0, np.ones((1, 2))
        if features:
            old, new = sample(), sample_of(rows)
            effects = _design_effects(old, groups(), len(new), len(rows))
            tests += _of_columns(encoding, features, old, new, effects)
        tests.append(_of_novelty(novelty, count, least, allowed, effects.max(axis=0)))
    sizes, notes = dict.fromkeys([None, *features], 0.0), dict.fromkeys([None, *features], "")
    drift = False
    for test in sorted(tests, key=lambda test: test.size):
        significant = test.p * len(tests) < LEVEL
        if significant or not test.partial:
            sizes[test.column] = test.size
        if significant and test.size >= SIZE:
            drift, notes[test.column] = True, test.note()
    found = {"drift": drift, "drift_p": min([1.0, *(test.p * len(tests) for test in tests)])}
    if not features:
        return found
    return found | {
        "column": np.array(list(map(column_name, features)), object),
        "column_drift": np.array([sizes[column] for column in features]),
        "column_change": np.array([notes[column] for column in features], object),
    }


def _design_effects(old: np.ndarray, groups: np.ndarray, sampled: int, batch: int) -> np.ndarray:
    """As (feature, side), how many of a sample's rows say as much as one independent row.

    That is Kish's design effect, from how alike a group's ranks are. New rows are taken to come in
    such groups too.
    """
    own = np.unique(groups[_sampled(len(groups), old.shape[1])], return_inverse=True)[1]
    if own.max() + 1 in (1, len(own)):
        return np.ones((old.shape[1], 2))
    ranks = scipy.stats.rankdata(old, axis=0) - (len(old) + 1) / 2
    sums = np.column_stack([np.bincount(own, each) for each in ranks.T])
    effect = (sums**2).sum(axis=0) / np.maximum((ranks**2).sum(axis=0), 1) * (1 + 1 / own.max())
    others, in_all = (np.bincount(each)[each].mean() - 1 for each in (own, groups))
    alike = np.clip((effect - 1) / others, 0, 1)
    return 1 + np.outer(alike, [others, min(in_all, batch - 1) * sampled / batch])


def _of_columns(
    encoding: Encoding,
    features: dict[Name, list[int]],
    old: np.ndarray,
    new: np.ndarray,
    effects: np.ndarray,
) -> Iterator[_Test]:
    old, new = (np.sort(np.ascontiguousarray(each.T)) for each in (old, new))
    for column, own in features.items():
        if column in encoding.derived:
            # Its components were fitted on the training rows, and so suit no others as well.
            allowed = min(1 / 3, 10 / np.sqrt(old.shape[1]))
            for at in own:
                found = _kolmogorov(old[at], new[at], effects[at], allowed)
                yield _Test(column, *found, lambda: "it has other words")
        elif encoding.categories[own[0]]:
            names = [encoding.categories[at] for at in own]
            yield _of_categories(column, names, effects[own].max(axis=0), old[own], new[own])
        else:
            for at in own:
                yield from _of_numbers(column, old[at], new[at], effects[at])


def _of_numbers(
    column: Name, old: np.ndarray, new: np.ndarray, effect: np.ndarray
) -> Iterator[_Test]:
    """Where most rows have one value, such as 0, that would hide a change in the others."""
    yield _Test(column, *_kolmogorov(old, new, effect), lambda: _moved(old, new))
    usual = old[len(old) // 2]
    rest = old[old != usual], new[new != usual]
    if len(rest[0]) <= len(old) / 2 and min(map(len, rest)) >= DRIFT_ROWS:
        note = f"where it is not {amount(usual)}, "
        yield _Test(column, *_kolmogorov(*rest, effect), lambda: note + _moved(*rest), partial=True)


def _moved(old: np.ndarray, new: np.ndarray) -> str:
    before, after = (
        "{} to {}".format(*map(amount, np.quantile(each, [0.05, 0.95], method="nearest")))
        for each in (old, new)
    )
    if before != after:
        return f"most values were {before}, and are {after}"
    return f"the mean was {amount(old.mean(dtype=float))}, and is {amount(new.mean(dtype=float))}"


def _kolmogorov(
    old: np.ndarray, new: np.ndarray, effect: np.ndarray, allowed: float = 0
) -> tuple[float, float]:
    """The Kolmogorov-Smirnov test of whether ascending values differ by more than is `allowed`."""
    steps = np.arange(len(new) + 1) / len(new)
    below, upto = (np.searchsorted(old, new, side) / len(old) for side in ("left", "right"))
    gap = max((steps[1:] - upto).max(), (below - steps[:-1]).max())
    error = np.sqrt(effect[0] / len(old) + effect[1] / len(new))
    p = scipy.special.kolmogorov(max(gap - allowed, 0) / error)
    return p, _adjusted(gap, allowed + 0.8687 * error)


def _of_categories(column: Name, names: list[str], effect: np.ndarray, *sides: np.ndarray) -> _Test:
    """The chi-square test and the total variation distance, from each category's 0/1 feature."""
    rows = np.array([each.shape[1] for each in sides])
    counts = np.column_stack([np.count_nonzero(each, axis=1) for each in sides])
    counts = np.vstack([counts, np.maximum(rows - counts.sum(axis=0), 0)])
    # An unknown category is like one that the training set might as well have missed.
    rare = counts.sum(axis=1) * rows[0] / rows.sum() < FEWEST_EXPECTED
    rare[-1] = True
    table = pooled(np.vstack([counts[~rare], counts[rare].sum(axis=0)]))
    if len(table) == 1:
        return _Test(column, 1, 0)
    shares, gaps = table.sum(axis=1) / table.sum(), np.diff(table / table.sum(axis=0))[:, 0]
    variances = shares * (effect / rows).sum()
    p = scipy.special.chdtrc(len(table) - 1, (gaps**2 / variances).sum())
    chance = np.sqrt(variances * (1 - shares) / (2 * np.pi)).sum()
    at = np.abs(np.diff(counts / rows))[::-1].argmax()  # An unknown one wins a tie.
    name, (before, after) = [*map(repr, names), "an unknown category"][~at], counts[~at] / rows
    note = f"{name} was in {before:.0%} of the rows, and is in {after:.0%}"
    return _Test(column, p, _adjusted(np.abs(gaps).sum() / 2, chance), lambda: note)


def _of_novelty(
    novelty: np.ndarray, training_rows: int, least: float, allowed: float, effect: np.ndarray
) -> _Test:
    """The one-sided test of whether more rows are novel than of the training rows, from `least`."""
    ascending, variance = np.sort(novelty), effect[1] / len(novelty) + effect[0] / training_rows
    excess = ascending - np.arange(len(novelty)) / len(novelty)
    gap = excess[ascending >= min(least, 1 - 1 / training_rows)].max(initial=0)
    p = np.exp(-2 * max(gap - allowed, 0) ** 2 / variance)
    return _Test(None, p, _adjusted(gap, allowed + 0.6267 * np.sqrt(variance)))


def _adjusted(gap: float, chance: float) -> float:
    """0 for the gap that chance gives on average, and 1 for the largest."""
    return float((gap - chance) / (1 - chance)) if gap > chance else 0.0
