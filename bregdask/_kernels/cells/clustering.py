"""Rough clusters, by repeated halving. The bounds hold for any, so only speed is at stake."""

import numpy as np

from bregdask._kernels.jit import bound_kernel, inlined

_SAMPLE = 96
_ITERATIONS = 3


@bound_kernel
def projections(
    vectors: np.ndarray, members: np.ndarray, origin: np.ndarray, direction: np.ndarray
) -> np.ndarray:
    out = np.empty(len(members))
    for m in range(len(members)):
        i, total = np.uint32(members[m]), 0.0
        for c in range(len(origin)):
            total += (vectors[i, c] - origin[c]) * direction[c]
        out[m] = total
    return out


@bound_kernel
def two_means(vectors: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The point halfway between two clusters of these vectors, and the unit step between them.

    The step is zero if it finds no two.
    """
    width = vectors.shape[1]
    origin, direction = vectors[members[0]].copy(), np.zeros(width)
    anchor, sums, farthest = origin.copy(), np.empty((2, width)), 0.0
    for i in members:  # Start from the first vector and the one farthest from it.
        square = 0.0
        for c in range(width):
            square += (vectors[i, c] - anchor[c]) ** 2
        if square > farthest:
            farthest = square
            for c in range(width):
                direction[c] = vectors[i, c] - anchor[c]
    for iteration in range(_ITERATIONS + 1):
        length = 0.0
        for c in range(width):
            length += direction[c] ** 2
        length = np.sqrt(length)
        for c in range(width):
            direction[c] *= 1 / length if 1e-150 < length < np.inf else 0.0
        if iteration == _ITERATIONS:
            break
        along = projections(vectors, members, origin, direction)
        cut, far = along.mean() if iteration == 0 else 0.0, 0
        sums[:] = 0
        for m in range(len(members)):
            row, side = np.uint32(members[m]), np.uint32(along[m] > cut)
            far += along[m] > cut
            for c in range(width):
                sums[side, c] += vectors[row, c] - anchor[c]
        if far == 0 or far == len(members):
            break
        for c in range(width):
            near_mean, far_mean = sums[0, c] / (len(members) - far), sums[1, c] / far
            origin[c], direction[c] = anchor[c] + (near_mean + far_mean) / 2, far_mean - near_mean
    return origin, direction


@inlined
def _middle(values: np.ndarray) -> float:
    """The median of a few of them."""
    few, below = values[:: max(len(values) // 15, 1)], 0
    for value in few:
        below = 0
        for other in few:
            below += other < value
        if below == len(few) // 2:
            return value
    return values.mean()


@bound_kernel
def cluster(vectors: np.ndarray, most: int, finest: int) -> tuple[np.ndarray, np.ndarray]:
    """An order of the vectors, and where in it each cluster of up to `most` starts.

    The order within a cluster is that of smaller ones, of up to `finest`.
    """
    count = len(vectors)
    order, spare = np.arange(count, dtype=np.int32), np.empty(count + 1, np.int32)
    start, starts, waiting = 0, [0], [count]
    while waiting:
        stop = waiting[-1]
        members, size = order[start:stop], stop - start
        if size <= most and start == starts[-1]:
            starts.append(stop)
        if size <= min(most, finest):
            start = waiting.pop()
            continue
        sample = members[:: max(size // _SAMPLE, min(size // 24, 4), 1)].copy()
        origin, direction = two_means(vectors, sample)
        along, near, far = projections(vectors, members, origin, direction), 0, 0
        cut, least = 0.0, max(size // 16, 1)
        if not least <= (along > cut).sum() <= size - least:  # which keeps the halving shallow
            cut = _middle(along)
        for m in range(size):
            i, beyond = members[m], along[m] > cut
            members[np.uint32(near)], spare[np.uint32(far)] = i, i
            near, far = near + 1 - beyond, far + beyond
        for m in range(far):
            members[near + m] = spare[m]
        waiting.append(start + (near if min(near, far) >= least else size // 2))
    return order, np.array(starts, np.int32)
