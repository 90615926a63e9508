"""The rows of a feature set that take part in a run, and the record of those that cannot."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import call
from typing import Any

import numpy as np
import xarray as xr

from bregdask._data.features import locate, origin
from bregdask._errors import InputError, either
from bregdask._metrics.measure import Measure, Rule
from bregdask._metrics.rules import Violation, violations
from bregdask._tasks.graphs import for_each
from bregdask._tasks.rows import RowMap, Rows, read

log = logging.getLogger("bregdask")


@dataclass(frozen=True)
class Subset:
    features: xr.Dataset
    positions: np.ndarray
    skipped: tuple[tuple[np.ndarray, str], ...] = ()  # positions, and the reason
    transform: RowMap | None = None

    @classmethod
    def of(cls, features: xr.Dataset) -> "Subset":
        return cls(features, np.arange(features.sizes["sample"]))

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def rows(self) -> Rows:
        return Rows(self.features.variables["features"], self.positions, self.transform)

    def take(self, chosen: np.ndarray) -> "Subset":
        return replace(self, positions=self.positions[chosen])

    def column(self, name: str) -> Any:
        """The chosen rows' ids, labels or groups; None if the set has none.

        A frame's index serves as ids even if it repeats. pandas would take row numbers for that
        index, and so line a result up with the wrong rows.
        """
        name = "index" if name == "sample" and "index" in self.features else name
        if name not in self.features.variables:
            return None
        values = self.features.variables[name].to_base_variable().values
        return values if len(values) == len(self) else values[self.positions]

    def kept(self, name: str = "kept") -> dict[str, Any]:
        """The chosen rows' kept text and its headers, as the variables of that name."""
        if "kept" not in self.features:
            return {}
        return {name: self.column("kept"), f"{name}_column": self.features["kept_column"].values}

    def faults(self, measures: Sequence[Measure], *, every: bool) -> list[list[Violation]]:
        return find_faults([(self, measures)], every=every)[0]

    def describe(self, faults: Sequence[Violation]) -> tuple[str, Rule]:
        """The place, value and problem of the first of these faults, and its rule."""
        rule, rows, columns, values = min(faults, key=lambda violation: violation.rows[0])
        the = "the" if self.transform is None else "the transformed"
        if columns[0] < 0:
            return f"{locate(self.features, rows[0])}: {the} row {rule.problem}", rule
        where = locate(self.features, rows[0], columns[0])
        if self.transform is None and np.isnan(values[0]) and not self.rows.held_sparse:
            median = either("make the reference set with missing='median'", "add --missing median")
            rule = rule._replace(remedy=f"Fill it in, {median}")
        return f"{where}: {the} value {values[0]:.12g} {rule.problem}", rule

    def without(self, faults: Sequence[Violation]) -> "Subset":
        kept, skipped = np.zeros(self.features.sizes["sample"], bool), list(self.skipped)
        kept[self.positions] = True
        for rule, rows, columns, _ in faults:
            subject = "the row" if columns[0] < 0 else "a value"
            skipped.append((rows[kept[rows]], f"{subject} {rule.problem}"))
            kept[rows] = False
        rest = replace(self, positions=np.flatnonzero(kept), skipped=tuple(skipped))
        if not len(rest):
            fault, rule = self.describe(faults)
            raise InputError(f"No row is left after skipping. {fault}. {rule.remedy}.")
        return rest


def find_faults(
    checks: Sequence[tuple[Subset, Sequence[Measure]]], *, every: bool
) -> list[list[list[Violation]]]:
    """By selection and measure, the rows it is undefined on: `every` one, or the first few."""
    rows = [side.rows.under(*ms) if side.rows.held_sparse else side.rows for side, ms in checks]
    cuts = [each.chunks() for each in rows]
    rules = [[measure.rules for measure in measures] for _, measures in checks]
    steps = [
        (partial(_violations, own, every), each.source(chunk))
        for each, own, chunks in zip(rows, rules, cuts, strict=True)
        for chunk in chunks
    ]
    found = iter(for_each("check-rows", call, steps))
    return [
        [
            [
                violation._replace(rows=side.positions[violation.rows + chunk.start])
                for chunk, own in zip(chunks, of_measure, strict=True)
                for violation in own
            ]
            for of_measure in zip(*islice(found, len(chunks)), strict=True)
        ]
        for (side, _), chunks in zip(checks, cuts, strict=True)
    ]


def _violations(
    rule_sets: list[tuple[Rule, ...]], every: bool, source: Any
) -> list[list[Violation]]:
    found = violations(rule_sets, read(source))
    if every:
        return found
    return [sorted(each, key=lambda violation: violation.rows[0])[:1] for each in found]


def require_test_labels(test: xr.Dataset | None) -> None:
    if test is not None and "label" not in test:
        remedy = either("Give as_features(x, labels)", "For an array, give --test-labels")
        raise InputError(f"The test set has no labels. {remedy}.")


def require_labels(features: xr.Dataset, problem: str = "The features have no labels") -> None:
    if "label" not in features:
        remedy = either(
            "Give read_features(path, label=...) or as_features(x, labels)",
            "Name their column with --label, or give --labels for an array",
        )
        instead = ". To compare measures on a target, use tune" * ("target" in features)
        raise InputError(f"{problem}. {remedy}{instead}.")


def skipped_rows(selections: Sequence[Subset]) -> dict[str, np.ndarray]:
    """The variables that record every row left out, whether in reading or under a measure."""
    parts = []
    for each in selections:
        if each.features.sizes.get("skipped"):
            names = ("skipped_source", "skipped_row", "skipped_reason")
            parts.append([each.features[name].values for name in names])
        if each.skipped:
            positions = np.concatenate([rows for rows, _ in each.skipped])
            reasons = np.concatenate(
                [np.full(len(rows), why, object) for rows, why in each.skipped]
            )
            order = np.argsort(positions)
            parts.append([*origin(each.features, positions[order]), reasons[order]])
            log.warning(
                "Skipped %s. The first is %s: %s.",
                f"{len(positions):,} row{'s' * (len(positions) > 1)}",
                locate(each.features, positions[order[0]]),
                reasons[order[0]],
            )
    if not parts:
        return {}
    sources, rows, reasons = zip(*parts, strict=True)
    return {
        "skipped_source": np.concatenate([part.astype(object) for part in sources]),
        "skipped_row": np.concatenate(rows),
        "skipped_reason": np.concatenate([part.astype(object) for part in reasons]),
    }
