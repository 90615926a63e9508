"""Kinds of data that are hard on a low-precision screen or on the handling of ties."""

import numpy as np


def gaussian(random, n, d):
    return random.normal(size=(n, d))


def small_integers(random, n, d):
    return random.integers(1, 4, size=(n, d)).astype(float)


def duplicates(random, n, d):
    return gaussian(random, n // 6 + 1, d)[random.integers(n // 6 + 1, size=n)]


def near_copies(random, n, d):
    return duplicates(random, n, d) * (1 + 1e-9 * gaussian(random, n, d))


def far_from_origin(random, n, d):
    return gaussian(random, n, d) + 1e8


def outliers(random, n, d):
    x = gaussian(random, n, d)
    x[random.integers(n, size=3)] *= 10.0 ** random.integers(3, 30, size=(3, 1))
    return x


def mixed_units(random, n, d):
    return gaussian(random, n, d) * 10.0 ** random.integers(-8, 8, size=d)


def trajectory(random, n, d):
    return 5 + np.cumsum(1e-4 * gaussian(random, n, d), axis=0)


def tight_clusters(random, n, d):
    return gaussian(random, 4, d)[random.integers(4, size=n)] + 1e-5 * gaussian(random, n, d)


def tiny(random, n, d):
    return gaussian(random, n, d) * 1e-150


def huge(random, n, d):
    return gaussian(random, n, d) * 1e150


def every_magnitude(random, n, d):
    return gaussian(random, n, d) * 10.0 ** random.integers(-150, 151, size=(n, 1))


SHAPES = [
    gaussian,
    small_integers,
    duplicates,
    near_copies,
    far_from_origin,
    outliers,
    mixed_units,
    trajectory,
    tight_clusters,
    tiny,
    huge,
    every_magnitude,
]
