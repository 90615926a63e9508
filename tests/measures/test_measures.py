"""Each row map and score against its formula, SciPy or scikit-learn."""

import sys
from types import ModuleType

import dask
import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist
from scipy.special import kl_div

import bregdask as bd
from bregdask._measures import costs
from bregdask._measures.catalogue import NAMES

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


def test_whitening_drops_constant_and_dependent_features():
    singular = np.column_stack([X, np.full(len(X), 0.1), X[:, 0] - X[:, 1]])
    result = bd.nearest_neighbors(singular, "mahalanobis")
    assert result.whitening_rank == 7
    close(result["score"], bd.nearest_neighbors(X, "mahalanobis")["score"])
    with pytest.raises(bd.InputError, match="Every feature is constant"):
        bd.nearest_neighbors(np.ones((4, 2)), "mahalanobis")


def test_the_covariance_is_stable_far_from_the_origin_over_many_pieces():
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
    for result in (bd.normals(X, "tv"), bd.pairwise(X)):
        assert dask.is_dask_collection(result)
    assert bd.normals(X, "tv").dims == ("sample", "component")
    assert bd.pairwise(X).dims == ("sample", "other")
