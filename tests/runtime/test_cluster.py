"""Someone else's cluster: a scheduler and workers in processes of their own."""

import logging
import signal
import tempfile
import threading
import time

import dask
import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import Client, Security, versions
from runtime import hooks
from runtime.job_support import (
    ROWS,
    AtStage,
    Cluster,
    Job,
    assert_same_arrays,
    free_port,
    knn_job,
    run,
)
from scipy.sparse import csr_array, save_npz

import bregdask as bd
from bregdask import InputError, TransientError, open_result

pytestmark = pytest.mark.slow


def on(cluster, job, **options):
    return job.but(scheduler=cluster.address, wait=120).but(**options)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    """A scheduler and a worker that no test harms."""
    with Cluster(tmp_path_factory.mktemp("steady")) as cluster:
        cluster.scheduler()
        cluster.worker()
        yield cluster


def test_a_run_without_a_scheduler_listens_nowhere_and_leaves_nothing(job, capfd):
    def listening():
        return {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}

    before, during = listening(), set()
    ran = run(job, AtStage("write", lambda: during.update(listening() - before)))
    assert not during
    assert listening() == before
    assert capfd.readouterr() == ("", "")
    assert len(ran.err.splitlines()) == 2  # what was read, and that it is finished
    assert dask.config.get("scheduler", None) is None


def test_only_the_workers_read_a_feature_store_even_at_a_relative_path(
    steady, source, undisturbed, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    run(Job("ingest", sources=[str(source)], out="F.zarr"))
    job = on(steady, knn_job("F.zarr", "R.zarr"))
    read_here = []
    hooks.after(monkeypatch, "read_from_store", lambda store, key, *_: read_here.append(key))
    assert run(job).state == "finished"
    assert run(job).state == "up to date"
    assert read_here
    assert not [key for key in read_here if key.startswith("features/c/")]
    assert_same_arrays("R.zarr", undisturbed[0])


def test_a_worker_that_cannot_see_the_output_is_refused(steady, job):
    with pytest.raises(InputError, match=r"Worker tcp://.* cannot see memory://R\.zarr"):
        run(on(steady, job, out="memory://R.zarr"))


@pytest.mark.parametrize(
    ("place", "version", "said"),
    [
        ("sys.version", "3.99.1 (main)", "has Python 3.* and this run has Python 3.99"),
        ("zarr.__version__", "3.99.0", "has Zarr 3.* and this run has Zarr 3.99"),
        ("dask.__version__", "2099.1.0", "has Dask 20.* and this run has Dask 2099.1.0"),
    ],
)
def test_another_python_zarr_or_dask_is_refused(steady, job, monkeypatch, place, version, said):
    with Client(steady.address, timeout=120, set_as_default=False) as client:
        checks = hooks.WorkerChecks(client, hooks.declared(on(steady, job)), [])
        client.wait_for_workers(1)
        monkeypatch.setattr(place, version)
        with pytest.raises(InputError, match=f"Worker tcp://.* {said}"):
            checks.review()
    with pytest.raises(InputError, match=f"The Dask scheduler at .* {said}"):
        run(on(steady, job))


def test_dasks_warning_about_other_packages_is_passed_on(steady, job, out, monkeypatch):
    ours = versions.get_versions()
    ours["packages"]["toolz"] = "0.0.7"
    monkeypatch.setattr(versions, "get_versions", lambda: ours)
    assert "0.0.7" in run(on(steady, job, block_rows=None)).err
    assert "Mismatched versions" in open_result(out).warnings[0]


@pytest.mark.parametrize("frozen", ["Worker", "The Dask scheduler"])
def test_what_is_frozen_is_named_and_holds_no_run_for_ever(steady, job, monkeypatch, frozen):
    hooks.replace(monkeypatch, silent_seconds=0.5, answer_seconds=0.5)
    scheduler, worker = steady.processes
    with Client(steady.address, timeout=120, set_as_default=False) as client:
        client.wait_for_workers(1)
        checks = hooks.WorkerChecks(client, hooks.declared(on(steady, job, wait=1)), [])
        (process := psutil.Process((worker if frozen == "Worker" else scheduler).pid)).suspend()
        try:
            with pytest.raises(TransientError, match=f"{frozen} .* has stopped answering"):
                checks.await_workers()
        finally:
            process.resume()


@pytest.mark.parametrize("busy_for_another", [False, True])
def test_a_worker_that_freezes_is_named_and_dropped_unless_another_client_needs_it(
    cluster, job, out, undisturbed, keeps, monkeypatch, caplog, busy_for_another
):
    cluster.scheduler()
    frozen = psutil.Process(cluster.worker("--name", "frozen", "--nthreads", "2").pid)
    cluster.worker()

    def freeze():
        hooks.replace(monkeypatch, silent_seconds=3, answer_seconds=1)
        frozen.suspend()

    def thaw_after_several_looks():
        while "has not answered" not in caplog.text:
            time.sleep(0.1)
        time.sleep(3)
        frozen.resume()

    hooks.wrap(monkeypatch, "watch_workers", lambda real, client, **_: real(client, drop_after=3))
    keeps.actions[2] = freeze
    with Client(cluster.address, timeout=120, set_as_default=False) as other:
        other.wait_for_workers(2)
        if busy_for_another:
            held = other.submit(time.sleep, 600, workers="frozen")
            threading.Thread(target=thaw_after_several_looks, daemon=True).start()
        run(on(cluster, job))
        assert not busy_for_another or held.status == "pending"
    assert "has not answered for 3 s" in caplog.text
    assert ("Dropped worker" in caplog.text) != busy_for_another
    assert_same_arrays(out, undisturbed[0])


def test_a_worker_that_compiles_is_named(steady, caplog):
    caplog.set_level(logging.INFO)
    with Client(steady.address, timeout=120, set_as_default=False) as client:
        with hooks.watching(client):
            client.submit(hooks.compiling_on_a_worker()).result()
            deadline = time.monotonic() + 60
            while "is compiling" not in caplog.text and time.monotonic() < deadline:
                time.sleep(0.05)
        [worker] = client.nthreads()
    assert sum(f"Worker {worker} is compiling" in r.message for r in set(caplog.records)) == 1


@pytest.fixture
def elsewhere(cluster, tmp_path, monkeypatch):
    """A cluster whose worker sees none of this process's temporary files."""
    (private := tmp_path / "private").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(private))
    cluster.scheduler()
    cluster.worker(HIDDEN=str(private))
    return cluster.address, private


def test_functions_send_workers_what_they_cannot_see_and_refuse_such_an_output(elsewhere, source):
    address, private = elsewhere
    save_npz(private / "sparse.npz", csr_array(ROWS * (ROWS > 0.5) + np.eye(240, 5)[[0] * 240]))
    bd.save(bd.as_features(ROWS, np.arange(240) % 3), stored := private / "F.zarr")
    one = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 3}
    bd.tune(bd.read_features(stored), **one, out=private / "M.zarr")
    early, sparse = bd.read_features(source), bd.read_features(private / "sparse.npz")

    def results():
        late = bd.read_features(source)
        found = [bd.nearest_neighbors(x, k=3, block_rows=100) for x in (early, late, sparse)]
        return [*found, late.compute(), bd.predict(private / "M.zarr", ROWS[:9], strategy="brute")]

    here = results()
    with Client(address, timeout=120):
        for each, expected in zip(results(), here, strict=True):
            xr.testing.assert_equal(each, expected)
        with pytest.raises(InputError, match=r"Worker tcp://.* cannot see .*P\.zarr"):
            bd.pairwise(ROWS, out=private / "P.zarr")
        with pytest.raises(InputError, match=r"Worker tcp://.* cannot see .*P\.zarr"):
            bd.save(bd.as_features(ROWS).chunk(sample=99), private / "P.zarr")
    assert not (private / "P.zarr").exists()


def test_an_unencrypted_address_is_bad_input_where_tls_is_required(steady, job):
    required = dask.config.set({"distributed.comm.require-encryption": True})
    with required, pytest.raises(InputError, match="Give the scheduler's tls:// address"):
        run(on(steady, job))


def test_a_scheduler_that_does_not_answer_is_refused(job, out):
    silent = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(TransientError, match=r"did not answer within 1 s \([^<]*$"):
        run(job.but(scheduler=silent, wait=1))
    assert not out.exists()
    assert dask.delayed(abs)(-1).compute() == 1


@pytest.mark.parametrize("address", ["127.0.0.1:port", "pigeon://127.0.0.1:1", "tls://127.0.0.1:1"])
def test_an_unusable_address_is_bad_input(job, address):
    before = set(threading.enumerate())
    with pytest.raises(InputError, match="--scheduler"):
        run(job.but(scheduler=address, wait=1))
    assert "IO loop" not in [thread.name for thread in set(threading.enumerate()) - before]


def test_workers_die_leave_and_join(cluster, job, out, undisturbed, keeps):
    expected, all_keeps = undisturbed
    cluster.scheduler()
    first = cluster.worker(KILL_IN_WRITE="12")
    with Client(cluster.address, timeout=120, set_as_default=False) as client:
        client.wait_for_workers(1)
        second = cluster.worker(KILL_IN_WRITE="10")
        client.wait_for_workers(2)

    # Each dies in the middle of a block. The run outlives the first, and waits in vain after both.
    with pytest.raises(TransientError, match="no workers to run tasks for 1 s"):
        run(on(cluster, job, wait=1))
    assert first.wait() == second.wait() == -signal.SIGKILL
    assert 0 < len(keeps) < len(all_keeps)

    # The rerun's only worker is killed between two rounds, and one that joins late finishes it.
    third = cluster.worker()
    keeps.actions[len(keeps) + 1] = lambda: (third.kill(), cluster.worker())
    run(on(cluster, job))
    assert third.wait() == -signal.SIGKILL
    assert keeps == all_keeps
    assert_same_arrays(out, expected)


def test_workers_that_have_all_paused_do_not_hold_a_run_for_ever(cluster, job):
    cluster.scheduler()
    cluster.worker("--memory-limit", "50MB")
    with Client(cluster.address, timeout=120, set_as_default=False) as client:
        while [w["status"] for w in client.scheduler_info(-1)["workers"].values()] != ["paused"]:
            assert all(process.poll() is None for process in cluster.processes)
            time.sleep(0.05)
    with pytest.raises(TransientError, match="paused for lack of memory"):
        run(on(cluster, job, wait=0.5))


def test_an_unfit_cluster_is_refused_and_costs_no_checkpoint(
    cluster, steady, job, out, undisturbed, keeps
):
    expected, all_keeps = undisturbed
    cluster.scheduler()
    worker = cluster.worker()
    keeps.actions[2] = lambda: (worker.kill(), cluster.worker(PRETEND_VERSION="0.0.1"))
    for _ in ("as it joins", "before any work"):
        with pytest.raises(InputError, match=r"Worker tcp://.* has bregdask 0\.0\.1"):
            run(on(cluster, job))
        assert keeps == all_keeps[:2]

    run(on(steady, job))
    assert keeps == all_keeps
    assert_same_arrays(out, expected)


@pytest.mark.parametrize("moment", ["between rounds", "within a round"])
def test_a_killed_scheduler_ends_the_run_which_is_then_resumed(
    cluster, steady, job, out, undisturbed, keeps, moment
):
    expected, all_keeps = undisturbed
    scheduler = cluster.scheduler()
    if moment == "between rounds":
        cluster.worker()
        keeps.actions[3] = lambda: (scheduler.kill(), scheduler.wait())
    else:
        cluster.worker(KILL_IN_WRITE="28", VICTIM=str(scheduler.pid))
    with pytest.raises(TransientError, match=r"scheduler.* was lost"):
        run(on(cluster, job))
    assert 0 < len(keeps) < len(all_keeps)

    run(on(steady, job))
    assert keeps == all_keeps
    assert_same_arrays(out, expected)


def test_tls_comes_from_the_dask_configuration(tmp_path, job, out, undisturbed):
    security = Security.temporary()
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    cert.write_text(security.tls_ca_file)
    key.write_text(security.tls_client_key)
    settings = {"require-encryption": True, "tls.ca-file": str(cert)}
    for role in ("scheduler", "worker", "client"):
        settings |= {f"tls.{role}.cert": str(cert), f"tls.{role}.key": str(key)}
    settings = {f"distributed.comm.{name}": value for name, value in settings.items()}
    environment = {
        "DASK_" + name.upper().replace(".", "__").replace("-", "_"): str(value)
        for name, value in settings.items()
    }
    with Cluster(tmp_path, "tls", **environment) as cluster, dask.config.set(settings):
        cluster.scheduler()
        cluster.worker()
        run(on(cluster, job))
    assert_same_arrays(out, undisturbed[0])
