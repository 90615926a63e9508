"""The Python functions on the current client's worker processes give what they give on threads."""

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, get_task_stream

import bregdask as bd

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(1, 9, size=(60, 5)) + np.arange(5) * 0.5


@pytest.fixture(scope="module")
def cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as started:
        yield started


def test_every_family_and_a_users_cost_run_on_workers(cluster):
    root = bd.Cost("root", lambda x: -np.sqrt(x).sum(axis=1), lambda x: -0.5 / np.sqrt(x))
    measures = [root.angle, root.divergence, "min-angle-tv", "whitened-cosine", "divergence-tv"]
    features = bd.as_features(X, np.arange(60) % 3)
    wide = np.random.default_rng(1).normal(size=(1000, 20))

    def results():
        return [
            bd.evaluate(features, measures, k=2, block_rows=35),
            bd.evaluate(features, measures, classifier="nearest-mean"),
            bd.pairwise(X, measure=root.divergence, block_rows=35).compute(),
            bd.normals(X, root).compute(),
            bd.nearest_neighbors(wide, "euclidean", 3, recall=0.8, strategy="ivf", block_rows=400),
        ]

    with Client(cluster) as client, get_task_stream(client) as stream:
        remote = results()
    assert any(str(task["key"]).startswith("search") for task in stream.data)
    for there, here in zip(remote, results(), strict=True):
        xr.testing.assert_identical(there, here)
