"""An image's features: wavelet statistics of its four quarters, then its HSV histograms."""

from itertools import product

import numpy as np

from bregdask._preprocess.textures.wavelets import ORIENTATIONS, subbands

_QUARTERS = ("top-left", "top-right", "bottom-left", "bottom-right")
_CHUNK_PIXELS = 2**18


def feature_names(levels: int, bins: int) -> list[str]:
    bands = product(_QUARTERS, range(1, levels + 1), ORIENTATIONS, ("energy", "variance"))
    colours = product(("hue", "saturation", "value"), range(1, bins + 1))
    return [
        *(f"{quarter} level {level} {angle:+} {name}" for quarter, level, angle, name in bands),
        *(f"{channel} {number}" for channel, number in colours),
    ]


def texture_features(rgb: np.ndarray, white: int, levels: int, bins: int) -> np.ndarray:
    """The values that `feature_names` names."""
    values = []
    for rows, columns in product(*map(_halves, rgb.shape[:2])):
        for level in subbands(_grey(rgb[rows, columns], white), levels):
            for magnitude in map(np.abs, level):
                values += [np.mean(magnitude**2), np.var(magnitude)]
    colours = rgb.reshape(-1, 3)
    counts = sum(
        _hsv_counts(colours[start : start + _CHUNK_PIXELS], white, bins)
        for start in range(0, len(colours), _CHUNK_PIXELS)
    )
    return np.concatenate([values, counts / len(colours)])


def _halves(size: int) -> tuple[slice, slice]:
    """A side of one pixel is both of its halves."""
    return slice(max(1, size // 2)), slice(size // 2, size)


def _grey(rgb: np.ndarray, white: int) -> np.ndarray:
    """Luma as in ITU-R BT.601, from 0 to 1."""
    return np.einsum("rck,k->rc", rgb, np.array([299.0, 587, 114])) / (1000 * white)


def _hsv_counts(colours: np.ndarray, white: int, bins: int) -> np.ndarray:
    """Counts in equal bins of hue, saturation and value, joined.

    Each is kept as a ratio of whole numbers up to the one division that picks its bin, so a colour
    on the edge of a bin always falls in the upper one.
    """
    red, green, blue = channels = np.ascontiguousarray(colours.T, np.float64)
    value = channels.max(axis=0)
    chroma = value - channels.min(axis=0)
    hue = np.select(
        [value == red, value == green],
        [green - blue + 6 * chroma * (green < blue), blue - red + 2 * chroma],
        red - green + 4 * chroma,
    )
    counts = []
    for part, whole in ((hue, 6 * chroma), (chroma, value), (value, white)):
        chosen = np.divide(part * bins, whole, out=np.zeros(len(part)), where=part > 0)
        counts.append(np.bincount(np.minimum(chosen.astype(np.intp), bins - 1), minlength=bins))
    return np.concatenate(counts)
