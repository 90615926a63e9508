"""The forward dual-tree complex wavelet transform (DT-CWT) of an image.

This follows Kingsbury, "Complex wavelets for shift invariant analysis and filtering of signals"
(2001), with his near-symmetric (5, 7)-tap filters at level 1 and 10-tap Q-shift filters beyond.
Along each axis the two trees are interleaved: even samples belong to one and odd to the other.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from scipy.ndimage import convolve1d

ORIENTATIONS = (15, 45, 75, -75, -45, -15)

_FIRST_LOW = np.array([-1, 5, 12, 5, -1]) / 20
_FIRST_HIGH = np.array([3, -15, -73, 170, -73, -15, 3]) / 280
_LOW = np.array(
    [
        0.051130405283831656,
        -0.013975370246888838,
        -0.10983605166597087,
        0.26383956105893763,
        0.7666284677930372,
        0.5636557101270515,
        0.0008736226952170968,
        -0.1002312195074762,
        -0.0016896812725281543,
        -0.006181881892116438,
    ]
)
_HIGH = _LOW[::-1] * np.resize([1, -1], len(_LOW))


def subbands(image: np.ndarray, levels: int) -> Iterator[list[np.ndarray]]:
    """For each level, finest first, the complex subbands in the order of `ORIENTATIONS`."""
    low = np.asarray(image, np.float64)
    for level in range(levels):
        # Level 1 needs sides of even length, and later levels multiples of four.
        if level == 0:
            split, padding = _split_first, [(0, size % 2) for size in low.shape]
        else:
            split, padding = _split_later, [(size % 4 // 2,) * 2 for size in low.shape]
        smooth, detail = split(np.pad(low, padding, "edge"))
        low, across = (band.T for band in split(smooth.T))
        down, diagonal = (band.T for band in split(detail.T))
        rising, falling = zip(*map(_complex_pair, (down, diagonal, across)), strict=True)
        yield [*rising, *falling[::-1]]


def _split_first(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Low and high bands along the first axis. The two trees are one sample apart."""
    return convolve1d(rows, _FIRST_LOW, axis=0), convolve1d(rows, _FIRST_HIGH, axis=0)


def _split_later(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Low and high bands along the first axis, at half the rate. One tree's taps run backwards."""
    size, margin = len(rows), len(_LOW) - 2
    padded = np.pad(rows, ((margin, margin), (0, 0)), "symmetric")

    def tree(taps: np.ndarray, parity: int) -> np.ndarray:
        terms = (tap * padded[2 * k + parity :][:size:4] for k, tap in enumerate(taps))
        return reduce(np.add, terms)

    def interleaved(even: np.ndarray, odd: np.ndarray) -> np.ndarray:
        return np.stack([even, odd], axis=1).reshape(size // 2, -1)

    low = interleaved(tree(_LOW, 0), tree(_LOW[::-1], 1))
    return low, interleaved(tree(_HIGH[::-1], 1), tree(_HIGH, 0))


def _complex_pair(band: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two mirrored orientations that the four trees of a real band make."""
    first = (band[::2, ::2] + 1j * band[::2, 1::2]) / np.sqrt(2)
    second = (band[1::2, 1::2] - 1j * band[1::2, ::2]) / np.sqrt(2)
    return first - second, first + second
