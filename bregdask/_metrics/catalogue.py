"""Every measure, by name."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from bregdask._errors import InputError, suggest
from bregdask._kernels import exact, histograms, metrics, rowwise
from bregdask._kernels.sparse import rowwise as sparse
from bregdask._metrics import costs
from bregdask._metrics.costs import Cost, CostMeasure, called
from bregdask._metrics.measure import Measure, Rule, Score, Whitening
from bregdask._metrics.rules import (
    FINITE,
    HISTOGRAM,
    MODERATE,
    NOT_CONSTANT,
    NOT_EMPTY,
    NOT_ZERO,
    PRODUCTS_FIT,
    SQUARES_FIT,
    has_direction,
)

Spec = str | CostMeasure
DEFAULT = (
    "cosine",
    "euclidean",
    *(f"{family}-{cost}" for family in ("angle", "tangent") for cost in costs.BUILT_IN),
)
_TOO_FAR = ("lies so far from the reference rows that whitened distances overflow", "Correct it")


def _through(outer: Callable, inner: Callable, x: np.ndarray) -> np.ndarray:
    return outer(inner(x))


def _finite_on(cost: Cost, part: str, x: np.ndarray) -> np.ndarray:
    return np.abs(called(cost, part, x)) <= 1e290


def _rules_of(cost: Cost) -> tuple[Rule, ...]:
    rules, inside = [FINITE, MODERATE], partial(called, cost, "domain")
    if cost is costs.ENTROPY:
        remedy = "Use modified-entropy, which takes zeros and negative values"
        rules.append(Rule(inside, "is not positive, as entropy needs", remedy))
    elif cost.name not in costs.BUILT_IN:
        remedy = "Use another cost"
        if cost.domain:
            rules.append(Rule(inside, f"is outside the domain of {cost.name}", remedy))
        for part in ("gradient", "value"):
            problem = f"gives {cost.name} no finite {part}"
            rules.append(Rule(partial(_finite_on, cost, part), problem, remedy))
    return tuple(rules)


def _of_gradients(family: str, cost: Cost) -> Measure:
    """The cosine between normals for an angle, and between gradients for a tangent."""
    gradient, rules, angle = partial(called, cost, "gradient"), _rules_of(cost), family == "angle"
    unit = rowwise.unit_normals if angle else rowwise.unit_vectors
    sparse_unit = sparse.unit_normals if angle else sparse.unit_vectors
    if not angle:
        problem = f"has a zero gradient under {cost.name}"
        rules += (has_direction(gradient, problem, f"Use angle-{cost.name}"),)
    sparse_map = None
    if cost is costs.MODIFIED_ENTROPY or cost is costs.L2:  # gradients by value, and 0 at 0
        sparse_map = partial(_through, sparse_unit, partial(sparse.by_value, cost.gradient))
    name, row_map = f"{family}-{cost.name}", partial(_through, unit, gradient)
    metric = metrics.Euclidean(normals=angle)
    return Measure(name, row_map, Score.COSINE, rules, metric, sparse_map=sparse_map)


def _with_gradient(cost: Cost, x: np.ndarray) -> np.ndarray:
    """[x, ∇f(x), f(x)]. The built-in divergences have no use for f(x), and get 0."""
    built_in = cost.name in costs.BUILT_IN
    value = np.zeros(len(x)) if built_in else called(cost, "value", x.copy())
    return np.column_stack([x, called(cost, "gradient", x.copy()), value])


def _filtered(taps: np.ndarray, x: np.ndarray) -> np.ndarray:
    """[Hx, sign(Hx), 0]: the divergence of ‖Hx‖₁ is that of the l1 norm between filtered rows."""
    filtered = rowwise.slide(x, taps)
    return np.column_stack([filtered, np.sign(filtered), np.zeros(len(x))])


def _of_raw_rows(
    name: str, score: Score, rules: tuple[Rule, ...], metric: metrics.Metric
) -> Measure:
    return Measure(name, np.asarray, score, rules, metric, sparse_map=csr_array)


def _signs(taps: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.sign(rowwise.slide(x, taps))


def _of_cost(family: str, cost: Cost, taps: tuple[float, ...] = ()) -> Measure:
    if family in ("angle", "tangent"):
        return _of_gradients(family, cost)
    name, rules = f"{family}-{cost.name}", _rules_of(cost)
    if family == "min-angle":
        row_map = partial(_signs, np.array(taps))
        return Measure(name, row_map, Score.COSINE, rules, metrics.SmallestAngle(taps))
    if cost is costs.L2:
        return _of_raw_rows(name, Score.PLAIN, (FINITE, SQUARES_FIT), metrics.Euclidean())
    if taps:
        metric = metrics.Divergence(exact.variation_divergences)
        return Measure(name, partial(_filtered, np.array(taps)), Score.PLAIN, rules, metric)
    entropies = {"entropy": metrics.Entropy(), "modified-entropy": metrics.ModifiedEntropy()}
    metric = entropies.get(cost.name, metrics.Divergence(exact.general_divergences))
    return Measure(name, partial(_with_gradient, cost), Score.PLAIN, rules, metric)


def _centred(fit: Whitening, x: np.ndarray) -> np.ndarray:
    return rowwise.project(x - fit.mean, fit.matrix)


def _uncentred(fit: Whitening, x: np.ndarray) -> np.ndarray:
    """Wᵀx, up to a factor that makes exact multiples coincide but for a power of two.

    A row is not scaled down by more than 2, which could make its small features underflow.
    """
    largest = np.abs(x).max(axis=1, keepdims=True)
    divisor = np.where((largest > 0) & (largest < 1), largest, 2 * np.frexp(largest)[0])
    return rowwise.project(x / np.where(largest > 0, divisor, 1), fit.matrix)


def _can_be_normalised(whiten: Callable, x: np.ndarray) -> np.ndarray:
    largest = np.abs(whiten(x)).max(axis=1)
    return np.asarray((largest > 0) & (largest < np.inf))


def _whitened(name: str, apply: Callable, score: Score, fit: Whitening | None = None) -> Measure:
    """Without a `fit`, the measure that has yet to be fitted."""
    rules = (FINITE, SQUARES_FIT)
    if fit is None:
        fitted = partial(_whitened, name, apply, score)
        return Measure(name, np.asarray, score, rules, fit=fitted)
    row_map = whiten = partial(apply, fit)
    if score is Score.ROOT:
        holds = partial(_through, SQUARES_FIT.holds, whiten)
        rule = Rule(partial(_through, partial(np.all, axis=1), holds), *_TOO_FAR)
    else:
        problem = f"becomes zero under {name}, or overflows, so it has no direction"
        rule = Rule(partial(_can_be_normalised, whiten), problem, "Use mahalanobis")
        row_map = partial(_through, rowwise.unit_vectors, whiten)
    return Measure(name, row_map, score, (*rules, rule), varies="it is fitted to the data")


def _half_roots(p: np.ndarray) -> np.ndarray:
    """The Euclidean distance between these is Hellinger's."""
    return np.sqrt(p / 2)


def _ones(x: np.ndarray) -> np.ndarray:
    return (x != 0).astype(np.float64)


def _histograms(features: histograms.FeatureMap, x: np.ndarray) -> np.ndarray:
    return histograms.with_points(rowwise.shares(x), features)


_PLAIN = {
    measure.name: measure
    for measure in (
        Measure(
            "cosine",
            rowwise.unit_vectors,
            Score.COSINE,
            (FINITE, NOT_ZERO),
            sparse_map=sparse.unit_vectors,
        ),
        _of_raw_rows("euclidean", Score.ROOT, (FINITE, SQUARES_FIT), metrics.Euclidean()),
        _of_raw_rows("manhattan", Score.PLAIN, (FINITE, MODERATE), metrics.Manhattan()),
        _of_raw_rows("dot", Score.NEGATED, (FINITE, PRODUCTS_FIT), metrics.Dot()),
        Measure(
            "jaccard",
            _ones,
            Score.SHARE,
            (FINITE, NOT_EMPTY),
            metrics.Jaccard(),
            sparse_map=partial(sparse.by_value, _ones),
        ),
        Measure(
            "correlation",
            rowwise.centred_unit_vectors,
            Score.COSINE,
            (FINITE, MODERATE, NOT_CONSTANT),
        ),
        Measure(
            "hellinger",
            partial(_through, _half_roots, rowwise.shares),
            Score.ROOT,
            HISTOGRAM,
            farthest=1,
            sparse_map=partial(_through, partial(sparse.by_value, _half_roots), sparse.shares),
        ),
        Measure(
            "chi-square",
            partial(_histograms, histograms.CHI_SQUARE_MAP),
            Score.PLAIN,
            HISTOGRAM,
            metrics.ChiSquare(),
            farthest=1,
        ),
        Measure(
            "jensen-shannon",
            partial(_histograms, histograms.JENSEN_SHANNON_MAP),
            Score.ROOT,
            HISTOGRAM,
            metrics.JensenShannon(),
            farthest=math.sqrt(math.log(2)),
        ),
        _whitened("whitened-cosine", _uncentred, Score.COSINE),
        _whitened("whitened-cosine-centered", _centred, Score.COSINE),
        _whitened("mahalanobis", _centred, Score.ROOT),
    )
}


def _names_of(cost_names: Sequence[str]) -> dict[str, tuple[str, str]]:
    return {
        f"{family}-{cost}": (family, cost)
        for family in ("angle", "tangent", "divergence", "min-angle")
        for cost in cost_names
        if family != "min-angle" or cost in costs.VARIATIONS
    }


_OF_BUILT_IN = _names_of(costs.BUILT_IN)
NAMES = (*_PLAIN, *_OF_BUILT_IN)


def _users(family: str, cost: Cost) -> Measure:
    return replace(_of_cost(family, cost), varies="the code of its cost may have changed")


def resolve(spec: Spec, taps: Sequence[float] | None = None) -> Measure:
    """The measure with this name, in any letter case, or the one that a user's cost gave."""
    filter_taps = costs.checked_taps(taps)
    if isinstance(spec, CostMeasure):
        if spec.cost.name in costs.BUILT_IN:
            raise InputError(f"The cost {spec.cost.name!r} is built in. Give yours another name.")
        return _users(spec.family, spec.cost)
    if not isinstance(spec, str):
        raise InputError(
            f"A {type(spec).__name__} is no measure. Give a name such as 'cosine', or a cost's "
            "angle, tangent or divergence."
        )
    name = spec.strip().casefold()
    if name in _PLAIN:
        return _PLAIN[name]
    if name in _OF_BUILT_IN:
        family, cost = _OF_BUILT_IN[name]
        if cost in costs.SMOOTH:
            return _of_cost(family, costs.SMOOTH[cost])
        used = costs.TV_TAPS if cost == "tv" else filter_taps
        return replace(_of_cost(family, costs.variation(cost, used), used), taps=used)
    others = {key.casefold(): parts for key, parts in _names_of(costs.registered()).items()}
    if name not in others:
        raise InputError(f"There is no measure {spec!r}. {suggest(name, [*NAMES, *others])}")
    family, cost = others[name]
    return _users(family, costs.load(cost))


def sparse_names() -> list[str]:
    """The measures under which sparse rows stay sparse."""
    return [name for name in NAMES if resolve(name).sparse_map]


def angle_of(cost: str | Cost, taps: Sequence[float] | None = None) -> Measure:
    """The measure whose vectors are this cost's unit normals."""
    if isinstance(cost, Cost):
        return resolve(cost.angle, taps)
    if cost.strip().casefold() not in costs.BUILT_IN and cost not in costs.registered():
        known = [*costs.BUILT_IN, *costs.registered()]
        raise InputError(f"There is no cost {cost!r}. {suggest(cost, known)}")
    return resolve(f"angle-{cost.strip()}", taps)
