"""Fits the curves, their weights, a linear map and the kernel together, by Adam."""

from typing import NamedTuple

import numpy as np

from bregdask._preprocess.transforms.learned.additive import additive_model
from bregdask._preprocess.transforms.learned.curves import Curves
from bregdask._preprocess.transforms.learned.outputs import Outputs
from bregdask._preprocess.transforms.learned.process import Loss

_POOL_VALUES, _POOL_ROWS = 2**21, 2**14  # among which neighbourhoods are found
_NEIGHBOURHOODS, _NEIGHBOURS = 8, 64  # in a batch, and in each
_RANK = 96  # of the map, at most
_LEAST_NOISE = 1e-4
_PRIORS = {"slopes": 0.5, "columns": 1, "categories": 0.5, "map": 0.1}  # standard deviations


class Recipe(NamedTuple):
    additive: bool  # whether the additive model's scores take the place of a learned map
    steps: int
    rate: float


def descend(curves: Curves, outputs: Outputs, recipe: Recipe) -> tuple[np.ndarray, ...]:
    """The heights at the knots, the map, the effects and the kernel."""
    effects, column = additive_model(curves, outputs), curves.column
    pool = slice(min(_POOL_ROWS, _POOL_VALUES // len(column)))
    start = _start(curves, effects, pool, steeper=not recipe.additive)
    axes = _axes(curves.heights(start, pool))
    effects = effects if recipe.additive else effects[..., :0]
    scores = np.zeros((len(curves), effects.shape[2]))
    for number in range(effects.shape[2]):
        scores[:, number] = curves.heights(effects[..., number]).sum(axis=1)
    # Each parameter is a logarithm, or for the map a difference. They start at their priors' means.
    shapes = {"slopes": start.shape, "columns": column[-1] + 1, "categories": len(column)}
    shapes |= {"map": axes.shape, "scales": 2, "kernel": 2}
    p = {name: np.zeros(shape) for name, shape in shapes.items()}
    first, second = ({name: 0 * each for name, each in p.items()} for _ in range(2))

    def current() -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        weights = p["columns"][column] + p["categories"] + p["scales"][0]
        kernel = np.exp(p["kernel"] - [0, 1.5]) + np.array([0, _LEAST_NOISE])
        rises = start * np.exp(p["slopes"] + weights[:, None])
        return rises, axes + p["map"], 0.5 * np.exp(p["scales"][1]), kernel

    random, loss = np.random.default_rng(0), Loss(outputs)
    for step in range(recipe.steps):
        rises, matrix, scale, kernel = current()
        if step % 8 == 0:
            points = np.c_[curves.heights(rises, pool) @ matrix, scale * scores[pool]]
            points -= points[0]
        rows = _neighbourhoods(points, random)
        heights = curves.heights(rises, flat := rows.ravel())
        z = np.c_[heights @ matrix, scale * scores[flat]]
        of_z, of_kernel = loss.gradients(rows, z.reshape(*rows.shape, -1), *kernel)
        mixed, added = np.hsplit(of_z.reshape(z.shape), [matrix.shape[1]])
        slopes = curves.sums(mixed @ matrix.T, flat) * rises
        of_features = slopes.sum(axis=1)
        g = {
            "slopes": slopes * (curves.used.sum(axis=1, keepdims=True) > 1),
            "columns": np.bincount(column, of_features),
            "categories": of_features * curves.is_category,
            "map": 0 * axes if recipe.additive else heights.T @ mixed,
            "scales": np.array([slopes.sum(), scale * np.vdot(added, scores[flat])]),
            "kernel": of_kernel,
        }
        rate = recipe.rate * min(1, 2.05 - 2 * (step + 1) / recipe.steps)
        for name, gradient in g.items():
            gradient += p[name] / _PRIORS.get(name, np.inf) ** 2 / len(curves)
            first[name] += 0.2 * (gradient - first[name])
            second[name] += 0.02 * (gradient**2 - second[name])
            size = np.sqrt(second[name] / (1 - 0.98 ** (step + 1))) + 1e-9
            own = rate * (0.1 if name == "map" else 1) / (1 - 0.8 ** (step + 1))
            p[name] -= own * first[name] / size
    rises, matrix, scale, kernel = current()
    return _at_knots(rises), matrix, _at_knots(scale * effects), kernel


def _at_knots(rises: np.ndarray) -> np.ndarray:
    return np.concatenate([0 * rises[:, :1], rises.cumsum(axis=1)], axis=1)


def _start(curves: Curves, effects: np.ndarray, rows: slice, *, steeper: bool) -> np.ndarray:
    """Rises that are steeper, and columns that are heavier, where the additive model's are."""

    def unit(rises: np.ndarray) -> np.ndarray:
        deviations = np.sqrt(curves.variances(rises, rows))
        return rises / np.where(deviations > 1e-12, deviations, np.inf)[curves.column, None]

    rises = unit(unit(curves.plain()) + steeper * unit(np.linalg.norm(effects, axis=2)))
    sizes = sum(curves.variances(each, slice(2048)) for each in np.moveaxis(effects, 2, 0))
    sizes = sizes + np.mean(sizes) / 2 + 1e-12
    return rises * 0.5 * np.sqrt(sizes / sizes.sum())[curves.column, None]


def _axes(heights: np.ndarray) -> np.ndarray:
    """The identity, or among many features their principal axes."""
    if heights.shape[1] <= _RANK:
        return np.eye(heights.shape[1])
    heights -= heights.mean(axis=0)
    return np.ascontiguousarray(np.linalg.eigh(heights.T @ heights)[1][:, : -_RANK - 1 : -1])


def _neighbourhoods(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The rows nearest to some random ones. No row is in two."""
    size = min(_NEIGHBOURS, len(points))
    centres = points[random.integers(len(points), size=min(_NEIGHBOURHOODS, len(points) // size))]
    squares, found = np.einsum("ij,ij->i", points, points) - 2 * centres @ points.T, []
    for own in squares:
        found.append(np.argpartition(own, size - 1)[:size])
        squares[:, found[-1]] = np.inf
    return np.array(found)
