import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import convolution_matrix
from scipy.optimize import lsq_linear, minimize, minimize_scalar

from bregdask._kernels.min_angle import radius, rdists

TV = (-1.0, 1.0)
TAPS = [TV, (-1.0, 2.0, -1.0), (1.0, 1.0, 1.0), (0.5, -1.0, 0.0, 0.25), (-30.0, 30.0), (2.0,)]

# Two rows of one-digit features, and their best cosine from an exhaustive multi-start search.
KNOWN = [
    ("112", "123", 1.0),
    ("112", "321", 0.21821789),
    ("555", "132", 1.0),
    ("233003", "301311", 0.389249472),
    ("11220033", "32311301", 0.807572853),
    ("1301", "1302", 1.0),
    ("03011", "10323", -0.544949261),
    ("2123", "1201", -0.341881729),
    ("12101213", "12331022", -0.069171446),
    ("11012330", "23113222", 0.819213715),
    ("330023", "023330", 0.398715888),
    ("310100", "323331", 0.636363636),
    ("213032", "121331", -0.177704663),
    ("022333", "330011", 1.0),
    ("31223012", "13331302", -0.143509462),
    ("02330", "33103", 0.113960576),
    ("10013102", "20212021", 0.248451997),
    ("120123", "102220", -0.454545455),
    ("331203", "113230", -0.651583766),
    ("3000110", "3133023", 0.53311399),
    ("0101", "1221", 0.569802882),
    ("21322", "21112", 1.0),
    ("00001", "10121", 0.569802882),
    ("20333032", "32213321", 0.838870493),
    ("200120", "103213", 0.077849894),
    ("13332300", "31121233", 0.652140596),
    ("3220", "3130", 1.0),
    ("3213", "3023", 0.428571429),
    ("2221012", "3300323", 0.219381727),
    ("13221112", "20001233", 0.467609765),
    ("22312", "01310", 0.569802882),
    ("1131103", "0203221", -0.233549683),
    ("33100", "11131", 0.683130051),
    ("0100201", "2322130", 0.047836487),
    ("0211133", "1203312", 0.827170192),
    ("302322", "030121", -0.233549683),
    ("200330", "222022", 0.766013616),
    ("11000102", "02211331", 0.770053541),
    ("03122313", "30002100", 0.53311399),
    ("20121312", "03222021", -0.391304348),
]


def solve(a, b, taps, limit=np.inf):
    rows = np.arange(len(a), dtype=np.int32)
    a, b = (np.ascontiguousarray(signs, dtype=float) for signs in (a, b))
    return rdists(a, b, rows, rows, np.full(len(a), limit, float), np.array(taps))


def random_signs(seed, pairs, size, kinks=0.35):
    odds = [(1 - kinks) / 2, kinks, (1 - kinks) / 2]
    return np.random.default_rng(seed).choice([-1.0, 0.0, 1.0], (2, pairs, size), p=odds)


def filter_matrix(taps, size):
    return convolution_matrix(taps[::-1], size + len(taps) - 1, "valid")


def normals(signs, taps):
    gradient = signs @ filter_matrix(taps, signs.shape[-1])
    normal = np.concatenate([gradient, -np.ones_like(gradient[..., :1])], axis=-1)
    return normal / np.linalg.norm(normal, axis=-1, keepdims=True)


def faces(signs, taps):
    """For each face of a row's box of subgradients: a basis of its cone, and its free signs."""
    h = filter_matrix(taps, len(signs))
    kinks = np.flatnonzero(signs == 0)
    for choice in itertools.product([-1, 0, 1], repeat=len(kinks)):
        centre = signs.copy()
        centre[kinks] = choice
        free = h[centre == 0]
        yield np.linalg.qr(np.vstack([np.r_[centre @ h, -1], np.c_[free, np.zeros(len(free))]]).T)


def exhaustive(a, b, taps):
    """The best cosine. Inside a pair of faces it is a principal angle between their spans."""

    def inside(triangle, direction):
        weights = np.linalg.solve(triangle, direction)
        feasible = (np.abs(weights[1:]) <= np.abs(weights[0]) * (1 + 1e-9)).all(axis=0)
        return feasible * np.sign(weights[0])

    best = -1.0
    for (q1, r1), (q2, r2) in itertools.product(faces(a, taps), faces(b, taps)):
        left, cosines, right = np.linalg.svd(q1.T @ q2, full_matrices=False)
        sign = inside(r1, left) * inside(r2, right.T)
        best = max([best, *(sign * cosines)[sign != 0]])
    return best


def test_known_values():
    for first, second, cosine in KNOWN:
        a, b = (np.sign(np.diff([[int(digit) for digit in row]])) for row in (first, second))
        assert 1 - solve(a, b, TV)[0] / 2 == pytest.approx(cosine, abs=1e-8), (first, second)


@pytest.mark.parametrize("taps", TAPS)
@pytest.mark.slow
def test_matches_a_search_of_every_face(taps):
    a, b = random_signs(len(taps), 400, 7, kinks=0.3)
    b[::2] = -np.abs(b[::2]) * np.where(a[::2] == 0, 1, a[::2])  # Opposed rows: negative cosines.
    kinks = (a == 0).sum(axis=1) + (b == 0).sum(axis=1)
    chosen = np.flatnonzero((kinks > 0) & (kinks <= 6) & (a * b < 0).any(axis=1))[:60]
    a, b = a[chosen], b[chosen]
    expected = np.array([exhaustive(s, t, taps) for s, t in zip(a, b, strict=True)])
    assert len(expected) == 60
    assert expected.min() < 0 < expected.max()
    assert_allclose(1 - solve(a, b, taps) / 2, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("taps", TAPS[:4])
def test_symmetric_and_no_worse_than_any_sampled_subgradient(taps):
    a, b = random_signs(1, 100, 24)
    found = solve(a, b, taps)
    assert_array_equal(found, solve(b, a, taps))
    rng = np.random.default_rng(2)
    for spread in [0, *[3] * 50]:
        s, t = (x + (x == 0) * np.clip(rng.normal(0, spread, x.shape), -1, 1) for x in (a, b))
        assert (found <= ((normals(s, taps) - normals(t, taps)) ** 2).sum(axis=1) + 1e-14).all()


@pytest.mark.parametrize("taps", TAPS[:2])
@pytest.mark.parametrize(("size", "kinks"), [(10, 0.4), (40, 0.4), (60, 0.7)])
def test_mirrored_pairs_tie(taps, size, kinks):
    a, b = random_signs(3, 60, size, kinks)
    assert_allclose(solve(-a[:, ::-1], -b[:, ::-1], taps), solve(a, b, taps), rtol=1e-13)


@pytest.mark.parametrize("taps", TAPS[:2])
@pytest.mark.slow
def test_many_kinks_do_as_well_as_scipy_from_many_starts(taps):
    a, b = random_signs(9, 6, 20, kinks=0.5)
    h, rng = filter_matrix(taps, 20), np.random.default_rng(10)

    def loss(signs):
        vectors = np.c_[signs.reshape(2, -1) @ h, [-1, -1]]
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        units = vectors / norms
        cosine = units[0] @ units[1]
        return -cosine, (((cosine * units - units[::-1]) / norms)[:, :-1] @ h.T).ravel()

    for signs, found in zip(np.c_[a, b], solve(a, b, taps), strict=True):
        box = np.c_[signs - (signs == 0), signs + (signs == 0)]
        runs = [minimize(loss, rng.uniform(*box.T), jac=True, bounds=box) for _ in range(30)]
        assert found <= 2 + 2 * min(run.fun for run in runs) + 1e-12


def test_a_long_plateau_is_solved_to_the_last_digits():
    a = np.r_[1.0, np.zeros(60), -1, 1][None]
    b = np.r_[-1, np.ones(29), -np.ones(32), 1][None]
    taps = TAPS[1]
    # With kinks in one row only, the best normal is a projection on to a cone.
    h, target = filter_matrix(taps, 63), normals(b[0], taps)

    def miss(scale):
        rest = target[:-1] - scale * (a[0] @ h)
        fit = lsq_linear(h[1:-2].T, rest, (-scale, scale), method="bvls", tol=1e-14)
        return 2 * fit.cost + (target[-1] + scale) ** 2

    sine2 = minimize_scalar(miss, bounds=(1e-4, 1), options={"xatol": 1e-9}).fun
    assert 1 - solve(a, b, taps)[0] / 2 == pytest.approx(np.sqrt(1 - sine2), abs=1e-11)


def test_rows_that_share_a_subgradient_are_exactly_zero():
    a, b = random_signs(4, 200, 5)
    assert_array_equal(solve(a, b, TV, limit=0) == 0, (a * b >= 0).all(axis=1))


def test_rows_without_kinks_give_the_plain_angle():
    a, b = random_signs(5, 50, 9, kinks=0)
    assert_allclose(solve(a, b, TV), ((normals(a, TV) - normals(b, TV)) ** 2).sum(axis=1))


@pytest.mark.parametrize("taps", TAPS)
@pytest.mark.parametrize("kinks", [0.02, 0.4])
def test_a_limit_only_drops_pairs_beyond_it(taps, kinks):
    a, b = random_signs(6, 200, 16, kinks)
    found = solve(a, b, taps)
    assert_array_equal(solve(a, b, taps, limit=found), found)
    limited = solve(a, b, taps, limit=found / 4)
    dropped = np.isinf(limited)
    assert_array_equal(limited[~dropped], found[~dropped])
    assert dropped.sum() > 40


@pytest.mark.parametrize("taps", TAPS)
def test_reach_bounds_every_normal(taps):
    signs = random_signs(7, 300, 12, kinks=0.15)[0]
    bound = radius(signs, np.array(taps))
    assert_array_equal(bound == 0, (signs != 0).all(axis=1))
    rng = np.random.default_rng(8)
    farthest = np.zeros(len(signs))
    for _ in range(100):
        moved = signs + (signs == 0) * np.clip(rng.normal(0, 3, signs.shape), -1, 1)
        distance = np.linalg.norm(normals(moved, taps) - normals(signs, taps), axis=1)
        farthest = np.maximum(farthest, distance)
    assert (farthest <= bound).all()
    assert np.median(farthest[bound > 0] / bound[bound > 0]) > 0.8
