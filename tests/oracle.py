"""A naive float64 brute force, written from the formulas and sharing no code with the search."""

from decimal import Decimal, localcontext
from functools import cache
from typing import NamedTuple

import numpy as np


def round36(values):
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(np.ldexp(fraction, 36)), exponent - 36)


def filter_matrix(features, taps):
    return np.array(
        [
            [0] * i + list(taps) + [0] * (features - len(taps) - i)
            for i in range(features - len(taps) + 1)
        ],
        float,
    )


def filtered(x, taps):
    windows = np.lib.stride_tricks.sliding_window_view(x, len(taps), axis=1)
    return np.cumsum(windows * taps, axis=2)[..., -1]


TAPS = {"tv": (-1, 1), "filtered-variation": (-1, 2, -1)}


def gradient(cost, x, taps=None):
    if cost == "entropy":
        return np.log(x) + 1
    if cost == "modified-entropy":
        return np.sign(x) * np.log1p(np.e * np.abs(x))
    if cost == "l2":
        return 2 * x
    taps = taps or TAPS[cost]
    return np.sign(filtered(x, taps)) @ filter_matrix(x.shape[1], taps)


def squared_distances(queries, reference):
    return np.array([((reference - query) ** 2).sum(axis=1) for query in queries])


def manhattan_distances(queries, reference):
    return np.array([np.abs(reference - query).sum(axis=1) for query in queries])


def negated_products(queries, reference):
    return np.array([-(reference * query).sum(axis=1) for query in queries])


def chi_squares(queries, reference):
    terms = ((reference - p) ** 2 / np.where(reference + p > 0, reference + p, 1) for p in queries)
    return np.array([term.sum(axis=1) / 2 for term in terms])


def jensen_shannon_divergences(queries, reference):
    """The textbook formula with so many digits that its cancellation does no harm."""

    @cache
    def term(p, q):
        p, q = Decimal(p), Decimal(q)
        return sum(x * (2 * x / (p + q)).ln() for x in (p, q) if x and p != q) / Decimal(2)

    def divergence(query, row):
        return float(sum(term(*sorted(pair)) for pair in zip(query, row, strict=True)))

    with localcontext(prec=50):
        return np.array([[divergence(q, g) for g in reference.tolist()] for q in queries.tolist()])


def _precisely(term, queries, reference):
    """The textbook formula with so many digits that its cancellation does no harm."""
    values = np.unique(np.concatenate([queries.ravel(), reference.ravel()]))
    with localcontext(prec=400 if np.abs(values[values != 0]).min(initial=1) < 1e-9 else 70):
        known = {value: (Decimal(value), *term(Decimal(value))) for value in values.tolist()}

        def divergence(query, row):
            pairs = zip(map(known.get, query), map(known.get, row), strict=True)
            return float(sum(fq - fg - slope * (q - g) for (q, fq, _), (g, fg, slope) in pairs))

        return np.array([[divergence(q, g) for g in reference.tolist()] for q in queries.tolist()])


def _entropy(x):
    log = x.ln()
    return x * log, log + 1


def _modified_entropy(x):
    shifted = abs(x) + Decimal(-1).exp()
    log = shifted.ln()
    return shifted * log, (log + 1).copy_sign(x) if x else Decimal(0)


def divergences(cost, queries, reference):
    if cost == "l2":
        return squared_distances(queries, reference)
    if cost in TAPS:
        signs = np.sign(filtered(reference, TAPS[cost]))
        return np.array([(abs(q) - signs * q).sum(axis=1) for q in filtered(queries, TAPS[cost])])
    return _precisely(_entropy if cost == "entropy" else _modified_entropy, queries, reference)


class Answer(NamedTuple):
    neighbor: np.ndarray
    rdist: np.ndarray
    tied: np.ndarray  # (query, gallery)


def rank(rdists, k, excluded=None):
    keys = round36(rdists)
    if excluded is not None:
        keys = np.where(excluded, np.inf, keys)
    order = np.argsort(keys, axis=1, kind="stable")[:, :k]
    none = np.isinf(np.take_along_axis(keys, order, axis=1))
    return Answer(
        np.where(none, -1, order),
        np.where(none, np.inf, np.take_along_axis(rdists, order, axis=1)),
        (keys == keys.min(axis=1, keepdims=True)) & np.isfinite(keys),
    )


def leave_one_out(rdists, k):
    return rank(rdists, k, np.eye(len(rdists), dtype=bool))


def assert_same(result, answer, rtol=1e-12):
    np.testing.assert_array_equal(result["neighbor"].values, answer.neighbor)
    np.testing.assert_array_equal(result["ties"].values, answer.tied.sum(axis=1))
    np.testing.assert_allclose(result["separation"].values, answer.rdist, rtol, atol=1e-320)
