"""The smallest angle between two rows' surface normals, over all subgradients of ‖Hx‖₁.

A row is given by its signs, sign(Hx). A zero among them is a kink, where a subgradient may take
any value in [−1, 1]. Signs s have the unit normal e = [Hᵀs, −1] over its norm, and two normals
have the reduced distance ‖e₁ − e₂‖². docs/methods/min-angle.md says when it is proven the least.
"""

import math

import numpy as np

from bregdask._kernels.jit import helper, kernel
from bregdask._kernels.min_angle_search import closest

_BOUND_STEPS = 12
_SLACK = 1e-9  # Covers rounding in the bounds, and the width of a tie.


def rdists(
    a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray, limit: np.ndarray, taps: np.ndarray
) -> np.ndarray:
    """The smallest reduced distance of each pair of rows `a[i]` and `b[j]`.

    A pair that is proven to exceed its `limit` may get infinity. Any other value depends on the
    two rows alone, and not on their order.
    """
    taps = np.array(taps, dtype=np.float64)
    return _rdists(a, b, i, j, limit, taps, _gram(taps))


def radius(signs: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """For each row, a bound on how far any normal lies from the one with 0 at the kinks."""
    gram = _gram(np.array(taps, dtype=np.float64))
    # The kinks add a vector no longer than `radius` to one of length `length`.
    radius = np.sqrt(_quadratic(signs == 0, np.abs(gram))) * (1 + _SLACK)
    length = np.sqrt(_quadratic(signs, gram) + 1)
    turn = np.where(radius < length, np.arcsin(np.minimum(radius / length, 1)), np.pi)
    return 2 * np.sin(turn / 2)


def _gram(taps: np.ndarray) -> np.ndarray:
    """The diagonals of G = HHᵀ, from the main one outwards."""
    return np.array([math.fsum(taps[lag:] * taps[: len(taps) - lag]) for lag in range(len(taps))])


def _quadratic(rows: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """sᵀGs for each row s."""
    total = gram[0] * (rows * rows).sum(axis=1)
    for lag in range(1, len(gram)):
        total += 2 * gram[lag] * (rows[:, lag:] * rows[:, :-lag]).sum(axis=1)
    return total


@helper
def _gradient(signs: np.ndarray, taps: np.ndarray, out: np.ndarray) -> float:
    """Write Hᵀs to `out` and return its squared norm."""
    for k in range(len(out)):
        out[k] = 0.0
    for lag in range(len(taps)):
        tap, shifted = taps[lag], out[lag:]
        for k in range(len(signs)):
            shifted[k] += tap * signs[k]
    total = 0.0
    for k in range(len(out)):
        total += out[k] * out[k]
    return total


@helper
def _rdist(s: np.ndarray, t: np.ndarray, taps: np.ndarray, work: np.ndarray) -> float:
    u, v = work[0], work[1]
    u_norm, v_norm = math.sqrt(_gradient(s, taps, u) + 1), math.sqrt(_gradient(t, taps, v) + 1)
    total = (1 / u_norm - 1 / v_norm) ** 2
    for k in range(len(u)):
        total += (u[k] / u_norm - v[k] / v_norm) ** 2
    return total


@helper
def _longest(signs: np.ndarray, gram: np.ndarray) -> float:
    """A bound on ‖[Hᵀs, −1]‖ over all subgradients: each term of sᵀGs at its largest."""
    total = 1 + len(signs) * gram[0]
    for lag in range(1, len(gram)):
        shifted, agreement, free = signs[lag:], 0, 0
        for k in range(len(shifted)):
            product = signs[k] * shifted[k]
            agreement += (product > 0) - (product < 0)
            free += product == 0
        total += 2 * (gram[lag] * agreement + abs(gram[lag]) * free)
    return math.sqrt(total)


@helper
def _exceeds(
    s: np.ndarray, t: np.ndarray, limit: float, taps: np.ndarray, gram: np.ndarray, work: np.ndarray
) -> bool:
    """Whether a plane between the two sets of normals proves a reduced distance above `limit`.

    For any w, let `low` be the least ⟨w, Hᵀs⟩ and `high` the greatest ⟨w, Hᵀt⟩. For a level between
    them, the normals lie on opposite sides of the plane across [w, level], and their distances
    from it add up to a lower bound. Any w is valid. The best is near Hᵀ(s − t) for the s and t
    that make that shortest, which projected gradient steps approach.
    """
    size = len(s)
    w, gap, pull = work[0], work[1][:size], work[2][:size]
    s_norm, t_norm = _longest(s, gram), _longest(t, gram)
    rate = gram[0]
    for lag in range(1, len(gram)):
        rate += 2 * abs(gram[lag])
    rate = 1.5 / rate
    for k in range(size):
        gap[k] = s[k] - t[k] if s[k] * t[k] < 0 else 0.0
    for _ in range(_BOUND_STEPS):
        length = _gradient(gap, taps, w)
        for k in range(size):
            pull[k] = 0.0
        for lag in range(len(taps)):
            tap, shifted = taps[lag], w[lag:]
            for k in range(size):
                pull[k] += tap * shifted[k]
        low = high = 0.0
        for k in range(size):
            low += pull[k] * s[k] - abs(pull[k]) * (1 - abs(s[k]))
            high += pull[k] * t[k] + abs(pull[k]) * (1 - abs(t[k]))
        if low > high:
            level = min(low, max(high, 0.0))
            distance = (low - level) / s_norm + (level - high) / t_norm
            if distance**2 * (1 - _SLACK) > limit * (length + level**2):
                return True
        for k in range(size):
            middle, play = s[k] - t[k], 2 - abs(s[k]) - abs(t[k])
            gap[k] = min(middle + play, max(middle - play, gap[k] - rate * pull[k]))
    return False


@helper
def _canonical(s: np.ndarray, t: np.ndarray) -> np.ndarray:
    """The first in lexical order of a pair's eight images by swapping, reversing and negating.

    None of these changes the answer, so searching one image for all makes them tie.
    """
    size = len(s)
    first = np.full((2, size), 2.0)
    for image in range(8):
        sign, earlier = -1.0 if image & 1 else 1.0, False
        for place in range(2 * size):
            side, k = divmod(place, size)
            row = t if side == image >> 2 else s
            value = sign * row[size - 1 - k if image & 2 else k]
            if value > first[side, k] and not earlier:
                break
            earlier |= value < first[side, k]
            first[side, k] = value
    return first


@kernel
def _rdists(
    a: np.ndarray,
    b: np.ndarray,
    i: np.ndarray,
    j: np.ndarray,
    limit: np.ndarray,
    taps: np.ndarray,
    gram: np.ndarray,
) -> np.ndarray:
    size = a.shape[1]
    out, work = np.zeros(len(i)), np.zeros((3, size + len(taps) - 1))
    for pair in range(len(i)):
        s, t = a[i[pair]], b[j[pair]]
        opposed = kinks = 0
        for k in range(size):
            opposed += s[k] * t[k] < 0
            kinks += s[k] * t[k] == 0
        if not opposed:
            continue
        if not kinks:
            out[pair] = _rdist(s, t, taps, work)
        elif limit[pair] < 4 and _exceeds(s, t, limit[pair], taps, gram, work):
            out[pair] = math.inf
        else:
            rows = _canonical(s, t)
            found = closest(rows[0], rows[1], gram)
            searched = _rdist(found[0], found[1], taps, work)
            out[pair] = min(searched, _rdist(s, t, taps, work))
    return out
