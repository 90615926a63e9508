"""Clusters that start empty or grow, and a machine whose memory is limited."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from runtime import hooks
from runtime.job_support import (
    ROWS,
    assert_same_arrays,
    knn_job,
    run,
)

import bregdask as bd


@pytest.fixture
def cluster():
    with LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        memory_limit="8GB",
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as empty:
        yield empty


def test_a_job_starts_an_adaptive_cluster_that_has_no_workers(cluster, job, undisturbed):
    cluster.adapt(minimum=0, maximum=2, interval="100ms")
    run(job.but(scheduler=cluster.scheduler_address))
    assert_same_arrays(job.out, undisturbed[0])


def test_a_function_plans_for_the_workers_that_an_adaptive_cluster_will_have(cluster, undisturbed):
    cluster.adapt(minimum=0, maximum=1, interval="100ms")
    with Client(cluster):
        assert hooks.Resources.awaited() == (1, 8 * 10**9, 1)
        found = bd.nearest_neighbors(ROWS, "euclidean", k=3)
    assert np.array_equal(found["neighbor"], bd.open_result(undisturbed[0])["neighbor"])


def test_a_worker_that_joins_takes_its_share(cluster, source, out, undisturbed, keeps, monkeypatch):
    hooks.replace(monkeypatch, round_seconds=0)  # As if each task took a minute.
    cluster.scale(1)
    with Client(cluster, set_as_default=False) as client:
        keeps.actions[2] = lambda: (cluster.scale(2), client.wait_for_workers(2))
        with get_task_stream(client) as stream:
            run(knn_job(source, out, scheduler=cluster.scheduler_address))
    first, second = Counter(t["worker"] for t in stream.data if "search" in str(t["key"])).values()
    assert first + second == 36
    assert second >= 12
    assert sum("-round-" in name for name in keeps) == 18  # one task, and then two at a time
    assert_same_arrays(out, undisturbed[0])


@pytest.mark.parametrize("queries", [None, 2])
@pytest.mark.parametrize("few", [False, True])
def test_rounds_fill_a_cluster_that_has_grown_a_hundredfold(tmp_path, monkeypatch, queries, few):
    rows = 900 if queries else 60
    sizes, planned = hooks.tasks_by_round(monkeypatch, tmp_path, rows, queries, few)
    assert sum(sizes) == planned
    assert {size % 100 for size in sizes[1:-1]} == {0}


LIMITED = """
import resource
resource.setrlimit(resource.RLIMIT_RSS, (10**8, 10**8))
import bregdask as bd
bd.nearest_neighbors([[1, 0], [0, 1], [1, 1]])
"""


@pytest.mark.slow
def test_a_function_plans_from_the_limit_on_its_memory():
    """Dask reads a container's limit and this one alike, and only this one needs no privilege."""
    done = subprocess.run([sys.executable, "-Pc", LIMITED], capture_output=True, text=True)
    assert "its limit of 100 MB" in done.stderr
