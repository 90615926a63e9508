"""A run that builds on an earlier result equals a full one, or says why it ran in full."""

import logging

import hooks
import numpy as np
import pytest
import xarray as xr

import bregdask as bd

pytestmark = pytest.mark.slow  # many whole jobs, or large inputs

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(1, 5, size=(130, 4)), RANDOM.integers(3, size=130)
MEASURES = ["angle-tv", "divergence-entropy"]


def result(folder, name, x, y, job=bd.evaluate, **options):
    options = {"k": 3, "block_rows": 40} | options
    return job(bd.as_features(x, y), out=folder / f"{name}.zarr", **options).compute()


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    folder = tmp_path_factory.mktemp("before")
    result(folder, "old", X[:100], Y[:100], measures=MEASURES)
    return str(folder / "old.zarr")


@pytest.mark.parametrize("rows", [100, 130])
def test_only_pairs_with_a_new_row_are_searched(before, tmp_path, rows):
    y = np.r_[Y[:100], [-1] * 3, Y[103:]][:rows]  # a new class, which sorts first
    full = result(tmp_path, "full", X[:rows], y, measures=MEASURES)
    with hooks.calls("pair of blocks") as calls:
        built = result(tmp_path, "new", X[:rows], y, measures=MEASURES, previous=before)
    firsts = [max(a.span[0], (b or a).span[0]) for (_, a, b), _ in calls]
    xr.testing.assert_equal(built, full)
    assert set(firsts) == ({100} if rows > 100 else set())
    assert built.incremental == {"measures": MEASURES, "old_rows": 100}


def test_both_the_queries_and_the_reference_set_may_grow(tmp_path):
    few, more = bd.as_features(X[:9], Y[:9]), bd.as_features(X[:50], Y[:50])
    result(tmp_path, "old", X[:100], Y[:100], bd.nearest_neighbors, queries=few)
    built = result(
        tmp_path,
        "new",
        X,
        Y,
        bd.nearest_neighbors,
        queries=more,
        previous=str(tmp_path / "old.zarr"),
    )
    assert "incremental" in built.attrs
    xr.testing.assert_equal(
        built, result(tmp_path, "full", X, Y, bd.nearest_neighbors, queries=more)
    )


@pytest.mark.parametrize(
    ("x", "y", "options", "reason"),
    [
        (X[::-1], Y, {}, "earlier rows"),
        (X, Y[::-1], {}, "earlier rows"),
        (X[:90], Y[:90], {}, "rows were removed"),
        (X, Y, {"k": 2}, "it has k = 3"),
        (X, Y, {"holdout": 0.5}, "hold-out"),
        (X, Y, {"classifier": "nearest-mean"}, "class means are fitted"),
        (X, Y, {"measures": ["mahalanobis"]}, "it is fitted to the data"),
        (X, Y, {"measures": ["cosine"]}, "it does not hold this measure"),
        (
            X,
            Y,
            {"measures": ["angle-tv", "tangent-tv"], "invalid": "skip"},
            "other rows are skipped",
        ),
    ],
)
def test_anything_else_runs_in_full_and_says_why(before, tmp_path, caplog, x, y, options, reason):
    options = {"measures": ["angle-tv"], "block_rows": None} | options
    with caplog.at_level(logging.WARNING, "bregdask"):
        found = result(tmp_path, "new", x, y, previous=before, **options)
    assert reason in caplog.text
    assert "incremental" not in found.attrs
