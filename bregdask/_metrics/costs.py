"""Convex costs: the five built in, and the user's own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import numpy as np

from bregdask._errors import InputError
from bregdask._kernels.rowwise import slide, spread

RowFunction = Callable[[np.ndarray], np.ndarray]
ENTRY_POINTS = "bregdask.costs"
TV_TAPS = (-1.0, 1.0)
DEFAULT_TAPS = (-1.0, 2.0, -1.0)
TAP_RANGE = (1e-6, 1e6)


@dataclass(frozen=True)
class Cost:
    """A convex cost f, which gives the measures `cost.angle`, `cost.tangent`, `cost.divergence`.

    Each function takes a float64 array of rows, (n, d), and must treat each row on its own.

    Parameters
    ----------
    name
        Completes the measures' names, as in ``angle-NAME``.
    value
        f of each row, (n,).
    gradient
        The gradient, or a subgradient, at each row, (n, d).
    domain
        Where f is defined: booleans by value, (n, d), or by row, (n,). Default: everywhere.

    Examples
    --------
    >>> quartic = bd.Cost("quartic", lambda x: (x**4).sum(axis=1), lambda x: 4 * x**3)
    >>> bd.evaluate(digits, quartic.angle)["measure"].item()
    'angle-quartic'
    """

    name: str
    value: RowFunction
    gradient: RowFunction
    domain: RowFunction | None = None

    @property
    def angle(self) -> "CostMeasure":
        """The cosine between surface normals."""
        return CostMeasure("angle", self)

    @property
    def tangent(self) -> "CostMeasure":
        """The cosine between gradients."""
        return CostMeasure("tangent", self)

    @property
    def divergence(self) -> "CostMeasure":
        """The Bregman divergence of the query from the reference row."""
        return CostMeasure("divergence", self)


class CostMeasure(NamedTuple):
    """A measure of a user's cost. It is accepted wherever a measure's name is."""

    family: str
    cost: Cost


def _entropy(x: np.ndarray) -> np.ndarray:
    return (x * np.log(x)).sum(axis=1)


def _entropy_gradient(x: np.ndarray) -> np.ndarray:
    return np.log(x) + 1


def _positive(x: np.ndarray) -> np.ndarray:
    return x > 0


def _modified_entropy(x: np.ndarray) -> np.ndarray:
    return _entropy(np.abs(x) + 1 / math.e) + x.shape[1] / math.e


def _modified_entropy_gradient(x: np.ndarray) -> np.ndarray:
    out = np.abs(x)
    out *= math.e
    return np.copysign(np.log1p(out, out=out), x, out=out)


def _l2(x: np.ndarray) -> np.ndarray:
    return (x * x).sum(axis=1)


def _l2_gradient(x: np.ndarray) -> np.ndarray:
    return 2 * x


def _variation(taps: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.abs(slide(x, taps)).sum(axis=1)


def _variation_gradient(taps: np.ndarray, x: np.ndarray) -> np.ndarray:
    return spread(np.sign(slide(x, taps)), taps)


def variation(name: str, taps: Sequence[float]) -> Cost:
    """‖Hx‖₁, where H slides the taps along the features."""
    array = np.array(taps)
    return Cost(name, partial(_variation, array), partial(_variation_gradient, array))


ENTROPY = Cost("entropy", _entropy, _entropy_gradient, _positive)
MODIFIED_ENTROPY = Cost("modified-entropy", _modified_entropy, _modified_entropy_gradient)
L2 = Cost("l2", _l2, _l2_gradient)
SMOOTH = {cost.name: cost for cost in (ENTROPY, MODIFIED_ENTROPY, L2)}
VARIATIONS = ("tv", "filtered-variation")
BUILT_IN = (*SMOOTH, *VARIATIONS)


def checked_taps(taps: Sequence[float] | None) -> tuple[float, ...]:
    """The taps of `filtered-variation`."""
    if taps is None:
        return DEFAULT_TAPS
    try:
        checked = () if isinstance(taps, str) else tuple(float(tap) for tap in taps)
    except (TypeError, ValueError):
        checked = ()
    low, high = TAP_RANGE
    if not (checked and low <= np.abs(checked).max() <= high):
        raise InputError(
            f"The taps {taps!r} are no filter. Give numbers such as -1,2,-1, the largest of them "
            f"between {low:g} and {high:g} in magnitude."
        )
    return checked


def registered() -> list[str]:
    """The names of the costs that installed packages offer."""
    return sorted(entry_points(group=ENTRY_POINTS).names - set(BUILT_IN))


def load(name: str) -> Cost:
    """A registered cost, under the name of its entry point."""
    entry = entry_points(group=ENTRY_POINTS)[name]
    cost = entry.load()
    if not isinstance(cost, Cost):
        raise InputError(f"The entry point {name} = {entry.value} must name a bregdask.Cost.")
    return Cost(name, cost.value, cost.gradient, cost.domain)


def called(cost: Cost, part: str, x: np.ndarray) -> np.ndarray:
    """The cost's value, gradient or domain on these rows, with its shape checked."""
    shapes = {"value": [x.shape[:1]], "gradient": [x.shape], "domain": [x.shape, x.shape[:1]]}[part]
    result = np.asarray(getattr(cost, part)(x), bool if part == "domain" else np.float64, order="C")
    if result.shape not in shapes:
        raise InputError(
            f"The {part} of the cost {cost.name!r} has shape {result.shape} for rows of shape "
            f"{x.shape}. It must have shape {shapes[0]}."
        )
    return result


def check_gradient(cost: Cost, x: Any, *, tolerance: float = 1e-5) -> float:
    """Compare a cost's gradient with central finite differences of its value at the rows of `x`.

    Parameters
    ----------
    cost
        The cost to check.
    x
        Rows inside the cost's domain and away from its kinks.
    tolerance
        A larger difference than this raises `InputError`.

    Returns
    -------
    The largest difference, relative to the largest entry of its row's gradient.

    Examples
    --------
    >>> quartic = bd.Cost("quartic", lambda x: (x**4).sum(axis=1), lambda x: 4 * x**3)
    >>> bd.check_gradient(quartic, [[1, 2, 3]]) < 1e-8
    True
    """
    x = np.array(x, np.float64, ndmin=2)
    claimed = called(cost, "gradient", x)
    measured = np.empty_like(x)
    typical = np.abs(x).mean(axis=1)
    for column in range(x.shape[1]):
        size = np.where(typical > 0, typical, 1)
        if cost.domain is not None:  # where 0 is the usual edge, and a step must not cross it
            size = np.where(x[:, column] != 0, np.abs(x[:, column]), size)
        above, below = x.copy(), x.copy()
        above[:, column] += 1e-5 * size
        below[:, column] -= 1e-5 * size
        rise = called(cost, "value", above) - called(cost, "value", below)
        measured[:, column] = rise / (above - below)[:, column]
    scale = np.maximum(np.abs(claimed), np.abs(measured)).max(axis=1, keepdims=True)
    errors = np.abs(claimed - measured) / np.where(scale > 0, scale, 1)
    row, column = (int(index) for index in np.unravel_index(errors.argmax(), errors.shape))
    if not errors[row, column] <= tolerance:
        raise InputError(
            f"The gradient of the cost {cost.name!r} is {claimed[row, column]:.8g} at row {row}, "
            f"column {column}, but finite differences give {measured[row, column]:.8g}. Correct "
            "it, or check at rows inside the domain and away from kinks."
        )
    return float(errors[row, column])
