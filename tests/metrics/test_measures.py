"""Each row map and score against its formula, SciPy or scikit-learn."""

import sys
from functools import reduce
from types import ModuleType

import dask
import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist
from scipy.special import kl_div
from sklearn.metrics.pairwise import additive_chi2_kernel, linear_kernel

import bregdask as bd
from bregdask._metrics import costs
from bregdask._metrics.catalogue import NAMES
from bregdask._preprocess.transforms.moments import Moments

X = np.random.default_rng(0).lognormal(size=(40, 7))
SIGNED = np.log(X)
WHITENED = ["whitened-cosine", "whitened-cosine-centered", "mahalanobis"]
COSH = bd.Cost("cosh", lambda x: np.cosh(x).sum(axis=1), np.sinh)
BURG = bd.Cost("burg", lambda x: -np.log(x).sum(axis=1), lambda x: -1 / x, lambda x: x > 0)


def scores(x, measure, **options):
    return bd.pairwise(x, measure=measure, **options).values


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("cost", costs.BUILT_IN)
def test_normals_angles_and_tangents_follow_the_formulas(cost):
    x = X if cost == "entropy" else np.round(SIGNED, 1)
    gradient = oracle.gradient(cost, x)
    normal = np.column_stack([gradient, -np.ones(len(x))])
    close(bd.normals(x, cost), normal / np.linalg.norm(normal, axis=1, keepdims=True))
    close(scores(x, f"angle-{cost}"), 1 - cdist(normal, normal, "cosine"))
    close(scores(x, f"tangent-{cost}"), 1 - cdist(gradient, gradient, "cosine"))


COUNTS = np.floor(X * 2) + np.eye(40, 7) + (X.max(axis=1, keepdims=True) == X)
SHARES = COUNTS / COUNTS.sum(axis=1, keepdims=True)
HISTOGRAMS = ["hellinger", "chi-square", "jensen-shannon"]


def test_the_common_measures_are_those_of_scipy_and_scikit_learn():
    close(scores(SIGNED, "manhattan"), cdist(SIGNED, SIGNED, "cityblock"))
    close(scores(SIGNED, "dot"), linear_kernel(SIGNED))
    close(scores(SIGNED, "correlation"), 1 - cdist(SIGNED, SIGNED, "correlation"))
    close(scores(COUNTS, "hellinger"), cdist(SHARES**0.5, SHARES**0.5) / 2**0.5)
    close(scores(COUNTS, "chi-square"), -additive_chi2_kernel(SHARES) / 2)
    close(scores(COUNTS, "jensen-shannon"), cdist(COUNTS, COUNTS, "jensenshannon"))


@pytest.mark.parametrize("measure", ["correlation", *HISTOGRAMS])
def test_multiples_of_a_row_coincide(measure):
    row = np.array([3.0, 0, 7, 11])
    x = [row, 5 * row, row * 2.0**900, row * 2.0**-1060, row * [1, -1, 1, 1], [1, 0, 0, 0]]
    result = bd.nearest_neighbors(x, measure)
    assert result["separation"].values[:5].ravel().tolist() == [0] * 5
    assert result["ties"].values[:5].tolist() == [4] * 5


def test_correlation_keeps_its_digits_far_from_the_origin():
    close(scores(COUNTS + 1e15, "correlation"), np.corrcoef(COUNTS))


@pytest.mark.parametrize("measure", HISTOGRAMS)
def test_histograms_with_no_bin_in_common_are_farthest(measure):
    x, farthest = np.kron(np.eye(2), X), np.log(2) ** 0.5 if measure == "jensen-shannon" else 1
    close(scores(x, measure)[:40, 40:], farthest)
    assert scores(x, measure).max() <= farthest
    assert bd.close_pairs(x, threshold=farthest, measure=measure).sizes["pair"] == 80 * 79 // 2
    with pytest.raises(bd.InputError, match=f"{measure} lies between 0 and"):
        bd.close_pairs(x, threshold=1.5, measure=measure)


@pytest.mark.parametrize(
    ("measure", "row", "message"),
    [
        *((name, [1, -2], "-2.*is negative.*Use manhattan or cosine") for name in HISTOGRAMS),
        *((name, [0, 0], "is all zeros, so it cannot be divided") for name in HISTOGRAMS),
        ("correlation", [0.1, 0.1], "same value in every feature.*Use euclidean"),
        ("dot", [1, 1e200], r"1e\+200.*dot products overflow"),
        ("manhattan", [1, 1e300], r"1e\+300.*sums may overflow"),
    ],
)
def test_a_row_outside_the_domain_is_refused_or_skipped(measure, row, message):
    x = [[1, 2], row, [4, 3]]
    with pytest.raises(bd.InputError, match=message):
        bd.nearest_neighbors(x, measure)
    assert bd.nearest_neighbors(x, measure, invalid="skip")["sample"].values.tolist() == [0, 2]


def test_the_users_taps_are_used_and_recorded():
    taps = (0.5, 0, -2, 1)
    gradient = oracle.gradient("filtered-variation", X, taps)
    close(
        scores(X, "tangent-filtered-variation", taps=taps), 1 - cdist(gradient, gradient, "cosine")
    )
    assert bd.nearest_neighbors(X, "angle-filtered-variation", taps=taps).taps == list(taps)
    with pytest.raises(bd.InputError, match="needs 4 features or more, and there are 3"):
        bd.normals(X[:, :3], "filtered-variation", taps=taps)
    for wrong, message in [
        ([], "are no filter"),
        ([0, 0], "are no filter"),
        ([1, np.nan], "taps cannot be nan"),
        ("1,2", "taps cannot be '1,2'"),
    ]:
        with pytest.raises(bd.InputError, match=message):
            bd.normals(X, "filtered-variation", taps=wrong)


def test_identities_between_measures():
    close(scores(X, "cosine"), 1 - cdist(X, X, "cosine"))
    close(scores(X, "tangent-l2"), scores(X, "cosine"))
    close(scores(X, "euclidean"), cdist(X, X))
    close(scores(X, "divergence-l2"), cdist(X, X, "sqeuclidean"))
    close(scores(X, "divergence-entropy"), kl_div(X[:, None], X).sum(axis=2))
    close(
        scores(X, "mahalanobis"), cdist(X, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T, ddof=0)))
    )


@pytest.mark.parametrize("cost", ["tv", "filtered-variation"])
def test_the_smallest_angle_is_symmetric_and_at_least_the_plain_one(cost):
    x = np.random.default_rng(0).integers(3, size=(30, 7))
    smallest, plain = scores(x, f"min-angle-{cost}"), scores(x, f"angle-{cost}")
    np.testing.assert_array_equal(smallest, smallest.T)
    assert (smallest >= plain - 1e-12).all()
    assert (smallest > plain + 0.1).any()


@pytest.mark.parametrize("measure", NAMES)
def test_every_measure_ranks_as_its_dense_scores_do(measure):
    found = bd.nearest_neighbors(X[10:], measure, k=4, queries=X[:10], block_rows=8)
    dense = bd.pairwise(X[:10], X[10:], measure).values
    best_first = np.sort(dense, axis=1)[:, :: -1 if found["higher_is_closer"] else 1]
    close(found["score"], best_first[:, :4])
    close(found["score"], np.take_along_axis(dense, found["neighbor"].values, axis=1))


def test_exact_multiples_coincide_and_nothing_overflows():
    row = np.array([3.0, 7, 11])
    result = bd.nearest_neighbors([row, 5 * row, row * 2.0**1000, row * 2.0**-1060, [1, 0, 0]])
    assert result["separation"].values[:4].ravel().tolist() == [0] * 4
    assert result["ties"].values[:4].tolist() == [3] * 4


def test_whitened_cosine_follows_the_formula():
    inverse = np.linalg.inv(np.cov(X.T, ddof=0))
    for name, x in (("whitened-cosine", X), ("whitened-cosine-centered", X - X.mean(axis=0))):
        products = x @ inverse @ x.T
        close(scores(X, name), products / np.sqrt(np.outer(*[np.diag(products)] * 2)))


@pytest.mark.parametrize("measure", WHITENED)
@pytest.mark.parametrize("scale", [1e-140, 1, 1e140])
def test_whitened_measures_ignore_an_invertible_map(measure, scale):
    mixing = np.random.default_rng(1).normal(size=(7, 7)) * 10.0 ** np.arange(-3, 4) * scale
    np.testing.assert_allclose(scores(X @ mixing, measure), scores(X, measure), atol=1e-8)


@pytest.mark.parametrize("measure", WHITENED)
@pytest.mark.parametrize("exponents", [(-560, 0), (-530, 0), (-900, 490), (-900, -900)])
def test_whitening_keeps_features_of_any_scale(measure, exponents):
    x = np.ldexp(X, np.repeat(exponents, [2, 5]))
    assert bd.nearest_neighbors(x, measure).whitening_rank == 7
    close(scores(x, measure), scores(X, measure))


def test_whitening_pools_chunks_whose_tiny_features_are_constant_in_each():
    x = np.column_stack([np.repeat([0.0, 1, 3, 3], 10), X[:, 0]])
    parts = (Moments.of(part, None, True) for part in np.split(np.ldexp(x, [-700, 0]), 4))
    matrix = np.ldexp(reduce(Moments.plus, parts).whitening().matrix, [[-700], [0]])
    close(matrix.T @ np.cov(x.T, ddof=0) @ matrix, np.eye(2))


def test_whitening_refuses_a_feature_too_small_to_divide_by():
    with pytest.raises(bd.InputError, match=r"Feature 1 .* of 5e-301, .* none below 1e-290"):
        bd.nearest_neighbors([[1, 0], [2, 1e-300], [4, 0], [8, 1e-300]], "mahalanobis")


@pytest.mark.parametrize("measure", WHITENED)
def test_a_query_that_overflows_when_whitened_is_refused(measure):
    with pytest.raises(bd.InputError, match="overflow"):
        bd.nearest_neighbors(X * 1e-200, measure, queries=X[:1] * 1e150)


def test_whitening_drops_constant_and_dependent_features():
    singular = np.column_stack([X, np.full(len(X), 0.1), X[:, 0] - X[:, 1]])
    result = bd.nearest_neighbors(singular, "mahalanobis")
    assert result.whitening_rank == 7
    close(result["score"], bd.nearest_neighbors(X, "mahalanobis")["score"])
    with pytest.raises(bd.InputError, match="Every feature is constant"):
        bd.nearest_neighbors(np.ones((4, 2)), "mahalanobis")


def test_the_covariance_is_stable_far_from_the_origin_over_many_chunks():
    near = (
        np.random.default_rng(0).integers(100, size=(140_000, 3))
        + np.arange(140_000)[:, None] // 999
    )
    fit = bd.nearest_neighbors(near + 1e14, "mahalanobis", queries=near[:1] + 1e14)
    matrix = fit["whitening_matrix"].values
    close(matrix.T @ np.cov(near.T, ddof=0) @ matrix, np.eye(3))


def test_queries_never_enter_the_fit():
    result = bd.nearest_neighbors(X, "mahalanobis", queries=X[:5] + 1000)
    close(result["whitening_mean"], X.mean(axis=0))


def test_a_row_skipped_after_whitening_leaves_the_fit_too():
    x = np.vstack([X, np.zeros(7)])
    result = bd.nearest_neighbors(x, "whitened-cosine", invalid="skip")
    assert result["skipped_row"].values.tolist() == [40]
    close(result["whitening_mean"], X.mean(axis=0))


@pytest.mark.parametrize(
    "cost",
    [*costs.SMOOTH.values(), *(costs.variation(*item) for item in oracle.TAPS.items()), COSH, BURG],
    ids=lambda cost: cost.name,
)
def test_every_gradient_agrees_with_finite_differences(cost):
    assert bd.check_gradient(cost, X if cost.domain else SIGNED) < 1e-7


def test_a_wrong_gradient_is_named():
    with pytest.raises(bd.InputError, match=r"gradient of the cost 'bad' is .* at row \d+, column"):
        bd.check_gradient(bd.Cost("bad", COSH.value, np.cosh), SIGNED)
    with pytest.raises(bd.InputError, match=r"has shape \(\) for rows of shape \(40, 7\)"):
        bd.pairwise(X, measure=bd.Cost("total", np.sum, np.ones_like).divergence)


def test_a_users_cost_gives_three_measures():
    ratio = X[:, None] / X
    close(scores(X, BURG.divergence), (ratio - np.log(ratio) - 1).sum(axis=2))
    close(scores(X, BURG.tangent), 1 - cdist(1 / X, 1 / X, "cosine"))
    normal = bd.normals(X, BURG).values
    close(scores(X, BURG.angle), normal @ normal.T)
    with pytest.raises(bd.InputError, match=r"row 0, column 1: .* outside the domain of burg"):
        bd.pairwise(SIGNED, measure=BURG.angle)


@pytest.mark.parametrize("measure", [COSH.divergence, "divergence-entropy"])
def test_a_divergence_keeps_its_digits_between_near_equal_rows(measure):
    near = X * (1 + 1e-9)
    curvature = 1 / X if isinstance(measure, str) else np.cosh(X)
    found = bd.nearest_neighbors(X, measure, queries=near)["score"].values[:, 0]
    np.testing.assert_allclose(found, (curvature * (near - X) ** 2 / 2).sum(axis=1), rtol=1e-5)


def test_a_cost_registered_by_an_installed_package_has_names(tmp_path, monkeypatch):
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[bregdask.costs]\nitakura = plug:COST\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "plug", ModuleType("plug"))
    sys.modules["plug"].COST = BURG
    close(scores(X, "divergence-itakura"), scores(X, BURG.divergence))
    with pytest.raises(bd.InputError, match="Did you mean 'angle-itakura'"):
        scores(X, "angle-itakur")


def test_normals_and_pairwise_are_lazy():
    assert dask.is_dask_collection(bd.normals(X, "tv"))
    assert not bd.pairwise(X).variable._in_memory
    assert bd.normals(X, "tv").dims == ("sample", "component")
    assert bd.pairwise(X).dims == ("sample", "other")
