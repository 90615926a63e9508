"""The search for the two subgradients whose normals are closest.

With G = HHᵀ, subgradient signs s and t give the cosine P / sqrt(N₁N₂), where P = sᵀGt + 1,
N₁ = sᵀGs + 1 and N₂ = tᵀGt + 1. G is banded and Toeplitz, so `gram[lag]` holds all of it, and
changing one sign updates the three sums in constant time.

A search keeps `point`, whose rows are s, t, Gs and Gt, and `sums`, which is N₁, N₂ and P.
`kink[side, k]` says which signs may move. docs/methods/min-angle.md has the reasoning.
"""

import math

import numpy as np

from bregdask._kernels.jit import helper, kernel

_ALL_CORNERS = 12  # Up to this many kinks in a pair, every corner of the box is tried.
_RESTARTS = 256  # Divided by the number of kinks: small pairs have the rougher landscapes.
_WIDEST_FLIP = 8
_MOST_SWEEPS = 500
_NOISE = 4e-16
_GAIN = 1e-13  # Less than this could be drift in the running sums.


@helper
def _cosine(sums: np.ndarray) -> float:
    return sums[2] / math.sqrt(sums[0] * sums[1])


@helper
def _move(
    point: np.ndarray, sums: np.ndarray, gram: np.ndarray, side: int, k: int, value: float
) -> None:
    step = value - point[side, k]
    if step != 0:
        sums[side] += step * (2 * point[2 + side, k] + step * gram[0])
        sums[2] += step * point[3 - side, k]
        point[side, k] = value
        for near in range(max(0, k - len(gram) + 1), min(point.shape[1], k + len(gram))):
            point[2 + side, near] += step * gram[abs(near - k)]


@helper
def _refresh(point: np.ndarray, sums: np.ndarray, gram: np.ndarray) -> None:
    """Recompute everything that follows from s and t."""
    sums[0] = sums[1] = sums[2] = 1.0
    for k in range(point.shape[1]):
        gs = gt = 0.0
        for near in range(max(0, k - len(gram) + 1), min(point.shape[1], k + len(gram))):
            gs += gram[abs(near - k)] * point[0, near]
            gt += gram[abs(near - k)] * point[1, near]
        point[2, k], point[3, k] = gs, gt
        sums[0] += point[0, k] * gs
        sums[1] += point[1, k] * gt
        sums[2] += point[0, k] * gt


@helper
def _copy(source: np.ndarray, target: np.ndarray, start: int, stop: int) -> None:
    for row in range(4):
        for k in range(max(0, start), min(source.shape[1], stop)):
            target[row, k] = source[row, k]


@helper
def _sweep(
    point: np.ndarray, sums: np.ndarray, gram: np.ndarray, kink: np.ndarray, start: int, stop: int
) -> float:
    """Give each position in turn its best signs, and return the cosine.

    Where both rows have a kink, the best pair of signs has one of them at ±1.
    """
    best = _cosine(sums)
    for k in range(max(0, start), min(point.shape[1], stop)):
        mover, moved, pinned = -1, 0.0, 0.0
        for side in range(2):
            if not kink[side, k]:
                continue
            other = 1 - side
            for end in range(2 if kink[other, k] else 1):
                pin = 2.0 * end - 1 if kink[other, k] else point[other, k]
                shift = pin - point[other, k]
                own, norm = point[2 + side, k], sums[side]
                cross = point[2 + other, k] + shift * gram[0]
                other_norm = sums[other] + shift * (point[2 + other, k] + cross)
                product = sums[2] + shift * own
                # Along this sign, the cosine's slope has the sign of `slope + bend * step`.
                slope, bend = cross * norm - product * own, cross * own - product * gram[0]
                for choice in range(1 if bend < 0 else 2):
                    value = point[side, k] - slope / bend if bend < 0 else 2.0 * choice - 1
                    value = min(1.0, max(-1.0, value))
                    step = value - point[side, k]
                    if step != 0 or shift != 0:
                        norms = (norm + step * (2 * own + step * gram[0])) * other_norm
                        cosine = (product + step * cross) / math.sqrt(norms)
                        if cosine > best + _NOISE:
                            best, mover, moved, pinned = cosine, side, value, pin
        if mover >= 0:
            _move(point, sums, gram, 1 - mover, k, pinned)
            _move(point, sums, gram, mover, k, moved)
    return best


@helper
def _newton(point: np.ndarray, sums: np.ndarray, gram: np.ndarray) -> float:
    """Move all signs strictly inside (−1, 1) at once. Sweeps would crawl along a long run of them.

    With m₁ = P/N₁ and m₂ = P/N₂, the quadratic P − (m₁N₁ + m₂N₂)/2 is 0 here, and wherever it is
    positive the cosine is higher. This heads for its maximum by a banded LDLᵀ solve. Each run of
    coupled signs stops where its first one reaches ±1. The result is infinity if any run did,
    and else the longest move.
    """
    size, band = point.shape[1], len(gram)
    mover = np.empty(size, np.int64)
    factor, step = np.zeros((size, band)), np.zeros(size)  # factor[k] is D[k], L[k, k−1], ...
    for k in range(size):
        side = mover[k] = 0 if abs(point[0, k]) < 1 else 1 if abs(point[1, k]) < 1 else -1
        if side < 0:
            continue
        ratio = sums[2] / sums[side]
        pivot = ratio * gram[0]
        step[k] = point[3 - side, k] - ratio * point[2 + side, k]
        for lag in range(min(k, band - 1), 0, -1):
            if mover[k - lag] >= 0:
                entry = gram[lag] * (ratio if mover[k - lag] == side else -1.0)
                for far in range(lag + 1, min(k + 1, band)):
                    entry -= factor[k, far] * factor[k - far, 0] * factor[k - lag, far - lag]
                factor[k, lag] = entry / factor[k - lag, 0]
                pivot -= entry * factor[k, lag]
                step[k] -= factor[k, lag] * step[k - lag]
        factor[k, 0] = pivot
        if not pivot > 0:  # Holding this sign still keeps the quadratic concave in the others.
            mover[k], step[k] = -1, 0.0
    run, share = np.zeros(size, np.int64), np.ones(size)
    longest, previous = 0.0, size + band
    for k in range(size - 1, -1, -1):
        if mover[k] >= 0:
            run[k] = run[previous] if previous - k < band else k
            previous = k
            step[k] /= factor[k, 0]
            for lag in range(1, min(size - k, band)):
                step[k] -= factor[k + lag, lag] * step[k + lag]
            longest = max(longest, abs(step[k]))
            if abs(point[mover[k], k] + share[run[k]] * step[k]) > 1:
                share[run[k]] = (math.copysign(1.0, step[k]) - point[mover[k], k]) / step[k]
                longest = math.inf
    for k in range(size):
        if mover[k] >= 0:
            value = point[mover[k], k] + share[run[k]] * step[k]
            point[mover[k], k] = value if abs(value) < 1 - 1e-14 else math.copysign(1.0, value)
    _refresh(point, sums, gram)
    return longest


@kernel
def _climb(
    point: np.ndarray, sums: np.ndarray, gram: np.ndarray, kink: np.ndarray, rival: float
) -> float:
    """Go up to a local maximum, unless progress is too slow ever to pass `rival`."""
    size = point.shape[1]
    _refresh(point, sums, gram)
    cosine = _cosine(sums)
    for _ in range(_MOST_SWEEPS):
        before = cosine
        _sweep(point, sums, gram, kink, np.intp(0), size)
        moved = math.inf
        while moved == math.inf:
            moved = _newton(point, sums, gram)
        cosine = _cosine(sums)
        gain = cosine - before
        if (gain < 1e-14 and moved < 1e-9) or 100 * gain < rival - cosine:
            break
    return cosine


@kernel
def _flip(point: np.ndarray, sums: np.ndarray, gram: np.ndarray, kink: np.ndarray) -> bool:
    """Negate each short stretch of kinks, let its surroundings settle, and keep what is better."""
    size, margin = point.shape[1], 3 * len(gram)
    kept, best, improved = point.copy(), _cosine(sums), False
    # Between close normals, the rival maxima differ where both rows have a kink.
    needed = 2 if best > 0.5 else 1
    for first in range(size):
        for last in range(first, min(size, first + _WIDEST_FLIP)):
            if min(kink[0, first] + kink[1, first], kink[0, last] + kink[1, last]) < needed:
                continue
            saved = sums[0], sums[1], sums[2]
            for k in range(first, last + 1):
                for side in range(2):
                    if kink[side, k]:
                        _move(point, sums, gram, side, k, -point[side, k])
            # The surroundings go first, or the sweep would only undo the flip.
            _sweep(point, sums, gram, kink, first - len(gram), first)
            cosine = _sweep(point, sums, gram, kink, last + 1, last + 1 + len(gram))
            for _ in range(_MOST_SWEEPS):
                before = cosine
                cosine = _sweep(point, sums, gram, kink, first - margin, last + 1 + margin)
                if cosine > best + _GAIN or 10 * (cosine - before) <= best + _GAIN - cosine:
                    break
            start, stop = first - margin - len(gram), last + 1 + margin + len(gram)
            if cosine > best + _GAIN:
                best, improved = cosine, True
                _copy(point, kept, start, stop)
            else:
                sums[0], sums[1], sums[2] = saved
                _copy(kept, point, start, stop)
    return improved


@helper
def _best_corner(point: np.ndarray, sums: np.ndarray, gram: np.ndarray, kink: np.ndarray) -> None:
    """Visit every choice of ±1 at the kinks, in Gray-code order, and stay at the best."""
    size = point.shape[1]
    places, count = np.empty(_ALL_CORNERS, np.int64), 0
    for place in range(2 * size):
        if kink[place // size, place % size]:
            point[place // size, place % size] = 1.0
            places[count] = place
            count += 1
    _refresh(point, sums, gram)
    kept, best = point.copy(), _cosine(sums)
    for code in range(1, 1 << count):
        bit = 0
        while not code >> bit & 1:
            bit += 1
        side, k = divmod(places[bit], size)
        _move(point, sums, gram, side, k, -point[side, k])
        if _cosine(sums) > best:
            best = _cosine(sums)
            _copy(point, kept, np.intp(0), size)
    _copy(kept, point, np.intp(0), size)


@helper
def closest(a: np.ndarray, b: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """The best subgradient signs found for two rows of signs, as the result's first two rows."""
    size = len(a)
    point, sums, kink = np.zeros((4, size)), np.zeros(3), np.zeros((2, size), np.bool_)
    in_a = in_b = 0
    for k in range(size):
        kink[0, k], kink[1, k] = a[k] == 0, b[k] == 0
        in_a += kink[0, k]
        in_b += kink[1, k]
    count, one_sided = in_a + in_b, in_a * in_b == 0
    winner, best, seed = point.copy(), -2.0, 1
    for start in range(2 + min(4 * count, _RESTARTS // count)):
        for k in range(size):
            point[0, k], point[1, k] = a[k], b[k]
        _refresh(point, sums, gram)
        if start == 1 and count <= _ALL_CORNERS:
            _best_corner(point, sums, gram, kink)
        else:
            for k in range(size):
                seed = seed * 48271 % 2147483647
                for side in range(2):
                    if not kink[side, k]:
                        continue
                    if start == 0:  # Each row copies the other.
                        point[side, k] = a[k] + b[k]
                    elif start == 1:  # With kinks in one row, this corner has the largest P.
                        point[side, k] = math.copysign(1.0, point[3 - side, k])
                    else:
                        point[side, k] = 2.0 * (seed >> (8 + side * (start % 2)) & 1) - 1
        cosine = _climb(point, sums, gram, kink, best)
        if start < 2 or cosine > best + _GAIN:
            while _flip(point, sums, gram, kink):
                cosine = _climb(point, sums, gram, kink, best)
        if cosine > best:
            best = cosine
            _copy(point, winner, np.intp(0), size)
        if one_sided if best > 0 else (start == 1 and count <= _ALL_CORNERS):
            break  # These two cases are proven optimal.
    return winner
