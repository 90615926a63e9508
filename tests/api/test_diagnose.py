import dask.array as da
import hooks
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from results.handmade import shown
from scipy import stats
from scipy.linalg import fractional_matrix_power
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, load_wine

import bregdask as bd


def explain(diagnosis):
    return shown(diagnosis)["notes"]


def diagnose(x, y, **options):
    return bd.diagnose(bd.as_features(x, labels=y), **options)


def blobs(means, size=200, seed=0):
    """Normal classes whose sample means are exactly these."""
    noise = np.random.default_rng(seed).normal(size=(len(means), size, len(means[0])))
    x = noise - noise.mean(axis=1, keepdims=True) + np.array(means)[:, None]
    return x.reshape(-1, x.shape[-1]), np.arange(len(means)).repeat(size)


def test_every_figure_matches_a_direct_computation():
    x, y = load_wine(return_X_y=True)
    found = diagnose(x, y)
    w = fractional_matrix_power(np.cov(x.T, bias=True), -0.5)
    z, priors = x @ w, np.bincount(y) / len(y)
    members = [z[y == c] for c in range(3)]
    means = np.array([part.mean(axis=0) for part in members])
    covariances = np.array([np.cov(part.T, bias=True) for part in members])
    norms, centre = np.linalg.norm(z, axis=1), z.mean(axis=0)
    distances = [
        cdist(z, means),
        cdist(z, means, "cosine"),
        cdist(z - centre, means - centre, "cosine"),
    ]
    chosen = np.argmin(distances, axis=2)
    axes = [x[y == c] @ found["whitening_matrix"].values for c in range(3)]
    expected = {
        "prior": priors,
        "class_mean": [x[y == c].mean(axis=0) for c in range(3)],
        "mean_norm": np.linalg.norm(means, axis=1),
        "covariance_gap": np.linalg.norm(covariances - np.eye(13), axis=(1, 2)) / np.sqrt(13),
        "within_trace": priors @ np.trace(covariances, axis1=1, axis2=2),
        "between_trace": np.trace(np.cov(means.T, aweights=priors, bias=True)),
        "between_bound": 3,
        "skewness": [np.sqrt(np.mean(stats.skew(part) ** 2)) for part in axes],
        "kurtosis": [np.sqrt(np.mean(stats.kurtosis(part) ** 2)) for part in axes],
        "non_normal": [np.mean(stats.jarque_bera(part, axis=0).pvalue < 0.01) for part in axes],
        "sample_norm_min": norms.min(),
        "sample_norm_mean": norms.mean(),
        "sample_norm_max": norms.max(),
        "agreement": (chosen == chosen[0]).mean(axis=1),
        "rule_accuracy": (chosen == y).mean(axis=1),
    }
    for name, value in expected.items():
        assert_allclose(found[name], value, rtol=1e-7, err_msg=name)


def test_the_rules_agree_when_the_whitened_means_have_equal_norms():
    # Each class is a cyclic shift of the first, so the whitening treats all means alike.
    first = np.random.default_rng(1).lognormal(size=(300, 4)) + np.array([1, 0, 0, 0])
    x = np.vstack([np.roll(first, shift, axis=1) for shift in range(4)])
    x, y = x @ np.random.default_rng(2).normal(size=(4, 4)), np.arange(4).repeat(300)
    found = diagnose(x, y)
    assert_allclose(found["mean_norm"], float(found["mean_norm"][0]))
    assert not np.isclose(found["mean_norm"][0], 1)
    assert_array_equal(found["agreement"], 1)
    assert found["rule_accuracy"].max() < 0.9
    assert "same answers" in explain(found)[-1]

    x[y == 0] *= 3
    unequal = diagnose(x, y)
    assert unequal["agreement"].sel(rule="whitened-cosine") < 0.9
    assert "differ here" in explain(unequal)[-1]


def test_chunks_and_passes_change_nothing():
    x, y = load_digits(return_X_y=True)
    y = np.where(np.arange(len(y)) < 40, 10 + np.arange(len(y)) // 3, y)  # Some tiny classes.
    whole = diagnose(x, y)
    assert whole.sizes["whitened"] == np.linalg.matrix_rank(x - x.mean(axis=0)) == 61
    assert whole["within_trace"] + whole["between_trace"] == pytest.approx(61)
    with hooks.small_passes():
        chunked = diagnose(da.from_array(x.astype(np.float32), chunks=(500, 30)), y)
    xr.testing.assert_allclose(*(each.drop_vars("whitening_matrix") for each in (whole, chunked)))
    text = " ".join(explain(whole))
    assert "span only 61 dimensions" in text
    assert "Too small or flat to test: 14 classes" in text


def test_spread_keeps_its_digits_far_from_the_origin():
    x, y = blobs([[0, 0, 0], [2, 1, 0]])
    near, far = diagnose(x, y), diagnose(x + 1e8, y)
    for name in ("covariance_gap", "between_trace", "within_trace", "kurtosis"):
        assert_allclose(far[name], near[name], rtol=1e-5)


def test_the_words_follow_the_data():
    x, y = blobs(np.zeros((3, 6)), size=1000)
    _, normal, priors, covariances, norms, _ = explain(diagnose(x + 1, y))
    assert "Little speaks against it" in normal
    assert "Met: each has 1,000 samples" in priors
    assert "Little speaks against it" in covariances
    assert "Not met" in norms

    x[y == 2] = np.exp(x[y == 2]) + 5
    _, normal, priors, covariances, *_ = explain(diagnose(x[500:], y[500:]))
    assert "Not met" in normal
    assert "furthest is class '2'" in normal
    assert "Not met: their shares run from 20.00% (class '0')" in priors
    assert "Not met" in covariances


def test_the_one_distribution_that_meets_the_fourth_assumption():
    found = diagnose([[-1.0], [1.0]] * 3, ["a\x1b", "b"] * 3)
    text = explain(found)
    assert "Not tested" in text[1]
    assert "norm 1. Met:" in text[4]
    assert "\x1b" not in "".join(text)
    assert (found["between_trace"], found["between_bound"]) == (1, 1)


def test_rows_and_means_without_a_direction_are_no_candidates():
    x = [[0.0, 0], [1, 1], [-1, -1], [4, 0], [4, 1], [4, -1]]
    found = diagnose(x, [0, 0, 0, 1, 1, 1])
    assert_allclose(found["rule_accuracy"], [1, 0.5, 1])
    assert diagnose([[1.0], [-1], [2], [-2]], [0, 0, 1, 1])["agreement"].values.tolist() == [
        1,
        0,
        0,
    ]


def test_bad_input():
    x, y = blobs([[0, 1], [2, 1]], size=30)
    with pytest.raises(bd.InputError, match="no labels"):
        diagnose(x, None)
    with pytest.raises(bd.InputError, match="Every row has the label 0"):
        diagnose(x[:30], y[:30])
    x[7, 1] = np.nan
    with pytest.raises(bd.InputError, match="row 7"):
        diagnose(x, y)
    found = diagnose(x, y, invalid="skip")
    assert found["skipped_row"].values.tolist() == [7]
    assert found["class_size"].values.tolist() == [29, 30]


def test_a_stored_diagnosis_reads_the_same(tmp_path, cli):
    x, y = load_wine(return_X_y=True)
    found = diagnose(x, np.array(["007", "b", "é"])[y])
    bd.save(found, tmp_path / "d.zarr")
    assert "\n".join(explain(found)) in cli("show", tmp_path / "d.zarr", code=0).out
    assert explain(bd.open_result(tmp_path / "d.zarr")) == explain(found)
