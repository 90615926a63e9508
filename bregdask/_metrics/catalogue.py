"""Every measure, by name."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from bregdask._errors import InputError, suggest
from bregdask._kernels import exact, histograms
from bregdask._kernels.metrics import (
    ChiSquare,
    Divergence,
    Dot,
    Euclidean,
    Jaccard,
    JensenShannon,
    Manhattan,
    Metric,
    SmallestAngle,
)
from bregdask._kernels.rowwise import (
    centred_unit_vectors,
    project,
    shares,
    slide,
    unit_normals,
    unit_vectors,
)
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
_FITTED = "it is fitted to the data"
_TOO_FAR = ("lies so far from the gallery that whitened distances overflow", "Correct it")


def _through(outer: Callable, inner: Callable, x: np.ndarray) -> np.ndarray:
    return outer(inner(x))


def _finite_on(cost: Cost, part: str, x: np.ndarray) -> np.ndarray:
    return np.abs(called(cost, part, x)) <= 1e290


def _domain(cost: Cost) -> tuple[Rule, ...]:
    if cost is costs.ENTROPY:
        remedy = "Use modified-entropy, which takes zeros and negative values"
        return (Rule(partial(called, cost, "domain"), "is not positive, as entropy needs", remedy),)
    if cost.name in costs.BUILT_IN:
        return ()
    remedy = "Use another cost"
    inside = Rule(partial(called, cost, "domain"), f"is outside the domain of {cost.name}", remedy)
    finite = (
        Rule(partial(_finite_on, cost, part), f"gives {cost.name} no finite {part}", remedy)
        for part in ("gradient", "value")
    )
    return (inside, *finite) if cost.domain else tuple(finite)


def _sparse(outer: Callable, cost: Cost) -> Callable | None:
    """The sparse row map, if the gradient is taken value by value and is 0 at 0."""
    if cost is not costs.MODIFIED_ENTROPY and cost is not costs.L2:
        return None
    return partial(_through, outer, partial(sparse.by_value, cost.gradient))


def _angle(cost: Cost, taps: tuple[float, ...]) -> Measure:
    row_map = partial(_through, unit_normals, partial(called, cost, "gradient"))
    return Measure(
        f"angle-{cost.name}",
        row_map,
        Score.COSINE,
        (FINITE, MODERATE, *_domain(cost)),
        Euclidean(normals=True),
        sparse_map=_sparse(sparse.unit_normals, cost),
    )


def _tangent(cost: Cost, taps: tuple[float, ...]) -> Measure:
    gradient = partial(called, cost, "gradient")
    flat = has_direction(
        gradient, f"has a zero gradient under {cost.name}", f"Use angle-{cost.name}"
    )
    rules = (FINITE, MODERATE, *_domain(cost), flat)
    return Measure(
        f"tangent-{cost.name}",
        partial(_through, unit_vectors, gradient),
        Score.COSINE,
        rules,
        sparse_map=_sparse(sparse.unit_vectors, cost),
    )


def _with_gradient(cost: Cost, x: np.ndarray) -> np.ndarray:
    """[x, ∇f(x), f(x)]. The built-in divergences have no use for f(x), and get 0."""
    built_in = cost.name in costs.BUILT_IN
    value = np.zeros(len(x)) if built_in else called(cost, "value", x.copy())
    return np.column_stack([x, called(cost, "gradient", x.copy()), value])


def _filtered(taps: np.ndarray, x: np.ndarray) -> np.ndarray:
    """[Hx, sign(Hx), 0]: the divergence of ‖Hx‖₁ is that of the l1 norm between filtered rows."""
    filtered = slide(x, taps)
    return np.column_stack([filtered, np.sign(filtered), np.zeros(len(x))])


def _of_raw_rows(name: str, score: Score, rules: tuple[Rule, ...], metric: Metric) -> Measure:
    return Measure(name, np.asarray, score, rules, metric, sparse_map=csr_array)


def _divergence(cost: Cost, taps: tuple[float, ...]) -> Measure:
    name, rules = f"divergence-{cost.name}", (FINITE, MODERATE, *_domain(cost))
    if cost is costs.L2:
        return _of_raw_rows(name, Score.PLAIN, (FINITE, SQUARES_FIT), Euclidean())
    if taps:
        metric = Divergence(exact.variation_divergences)
        return Measure(name, partial(_filtered, np.array(taps)), Score.PLAIN, rules, metric)
    values = {
        "entropy": exact.entropy_divergences,
        "modified-entropy": exact.modified_entropy_divergences,
    }.get(cost.name, exact.general_divergences)
    return Measure(name, partial(_with_gradient, cost), Score.PLAIN, rules, Divergence(values))


def _signs(taps: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.sign(slide(x, taps))


def _min_angle(cost: Cost, taps: tuple[float, ...]) -> Measure:
    name, row_map = f"min-angle-{cost.name}", partial(_signs, np.array(taps))
    return Measure(name, row_map, Score.COSINE, (FINITE, MODERATE), SmallestAngle(taps))


def _centred(fit: Whitening, x: np.ndarray) -> np.ndarray:
    return project(x - fit.mean, fit.matrix)


def _uncentred(fit: Whitening, x: np.ndarray) -> np.ndarray:
    """Wᵀx, up to a factor that makes exact multiples coincide but for a power of two.

    A row is not scaled down by more than 2, which could make its small features underflow.
    """
    largest = np.abs(x).max(axis=1, keepdims=True)
    divisor = np.where((largest > 0) & (largest < 1), largest, 2 * np.frexp(largest)[0])
    return project(x / np.where(largest > 0, divisor, 1), fit.matrix)


def _can_be_normalised(whiten: Callable, x: np.ndarray) -> np.ndarray:
    largest = np.abs(whiten(x)).max(axis=1)
    return np.asarray((largest > 0) & (largest < np.inf))


def _whitened(name: str, transform: Callable, score: Score, fit: Whitening) -> Measure:
    whiten = partial(transform, fit)
    rules = (FINITE, SQUARES_FIT)
    if score is Score.ROOT:
        holds = partial(_through, SQUARES_FIT.holds, whiten)
        far = Rule(partial(_through, partial(np.all, axis=1), holds), *_TOO_FAR)
        return Measure(name, whiten, score, (*rules, far), varies=_FITTED)
    zero = Rule(
        partial(_can_be_normalised, whiten),
        f"becomes zero under {name}, or overflows, so it has no direction",
        "Use mahalanobis",
    )
    return Measure(
        name, partial(_through, unit_vectors, whiten), score, (*rules, zero), varies=_FITTED
    )


def _to_be_fitted(name: str, transform: Callable, score: Score) -> Measure:
    fit = partial(_whitened, name, transform, score)
    return Measure(name, np.asarray, score, (FINITE, SQUARES_FIT), fit=fit)


def _half_roots(p: np.ndarray) -> np.ndarray:
    """The Euclidean distance between these is Hellinger's."""
    return np.sqrt(p / 2)


def _ones(x: np.ndarray) -> np.ndarray:
    return (x != 0).astype(np.float64)


def _histograms(features: histograms.FeatureMap, x: np.ndarray) -> np.ndarray:
    return histograms.with_points(shares(x), features)


_PLAIN = {
    measure.name: measure
    for measure in (
        Measure(
            "cosine", unit_vectors, Score.COSINE, (FINITE, NOT_ZERO), sparse_map=sparse.unit_vectors
        ),
        _of_raw_rows("euclidean", Score.ROOT, (FINITE, SQUARES_FIT), Euclidean()),
        _of_raw_rows("manhattan", Score.PLAIN, (FINITE, MODERATE), Manhattan()),
        _of_raw_rows("dot", Score.NEGATED, (FINITE, PRODUCTS_FIT), Dot()),
        Measure(
            "jaccard",
            _ones,
            Score.SHARE,
            (FINITE, NOT_EMPTY),
            Jaccard(),
            sparse_map=partial(sparse.by_value, _ones),
        ),
        Measure(
            "correlation", centred_unit_vectors, Score.COSINE, (FINITE, MODERATE, NOT_CONSTANT)
        ),
        Measure(
            "hellinger",
            partial(_through, _half_roots, shares),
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
            ChiSquare(),
            farthest=1,
        ),
        Measure(
            "jensen-shannon",
            partial(_histograms, histograms.JENSEN_SHANNON_MAP),
            Score.ROOT,
            HISTOGRAM,
            JensenShannon(),
            farthest=math.sqrt(math.log(2)),
        ),
        _to_be_fitted("whitened-cosine", _uncentred, Score.COSINE),
        _to_be_fitted("whitened-cosine-centered", _centred, Score.COSINE),
        _to_be_fitted("mahalanobis", _centred, Score.ROOT),
    )
}
_FAMILIES = {
    "angle": _angle,
    "tangent": _tangent,
    "divergence": _divergence,
    "min-angle": _min_angle,
}


def _of_costs(cost_names: Sequence[str]) -> dict[str, tuple[str, str]]:
    return {
        f"{family}-{cost}": (family, cost)
        for family in _FAMILIES
        for cost in cost_names
        if family != "min-angle" or cost in costs.VARIATIONS
    }


_OF_BUILT_IN = _of_costs(costs.BUILT_IN)
NAMES = (*_PLAIN, *_OF_BUILT_IN)


def _users(family: str, cost: Cost) -> Measure:
    return replace(_FAMILIES[family](cost, ()), varies="the code of its cost may have changed")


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
            return _FAMILIES[family](costs.SMOOTH[cost], ())
        used = costs.TV_TAPS if cost == "tv" else filter_taps
        return replace(_FAMILIES[family](costs.variation(cost, used), used), taps=used)
    others = {key.casefold(): parts for key, parts in _of_costs(costs.registered()).items()}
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
    known = costs.BUILT_IN
    if cost.strip().casefold() not in known and cost not in costs.registered():
        raise InputError(
            f"There is no cost {cost!r}. {suggest(cost, [*known, *costs.registered()])}"
        )
    return resolve(f"angle-{cost.strip()}", taps)
