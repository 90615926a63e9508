"""A source that changes during a run never leaves a result of other data than it names."""

import os
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from runtime import hooks
from runtime.job_support import (
    ROWS,
    AtStage,
    Job,
    Monitor,
    assert_same_arrays,
    interrupt,
    knn_job,
    run,
)

import bregdask as bd

VERSIONS = {"old": ROWS[:40], "new": ROWS[40:80]}


class Moments(Monitor):
    """Counts each start and end of a stage and each report of progress, and acts at some."""

    def __init__(self, actions):
        self.actions, self.count = actions, 0

    def stage(self, name, work):
        self.progress(0, 1)
        done = work()
        self.progress(1, 1)
        return done

    def progress(self, done, total):
        self.count += 1
        self.actions.get(self.count, lambda: None)()


@pytest.fixture
def small_chunks(monkeypatch):
    hooks.replace(monkeypatch, batch_bytes=20 * 8 * 5, chunk_rows=20)


def overwrite_file(path, rows):
    np.save(path, rows)


def replace_store(path, rows):
    bd.save(bd.as_features(rows), path, overwrite=True)


def edit_store(path, rows):
    if not path.exists():
        replace_store(path, rows)
    zarr.open_array(path / "features", mode="r+")[:] = rows


WRITERS = {overwrite_file: "x.npy", replace_store: "x.zarr", edit_store: "x.zarr"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "command", "restored"),
    [
        (overwrite_file, "knn", False),
        (overwrite_file, "ingest", True),
        (replace_store, "knn", False),
        (edit_store, "knn", True),
        (edit_store, "ingest", False),
    ],
)
def test_at_any_moment(tmp_path, out, small_chunks, write, command, restored):
    source, clean = tmp_path / WRITERS[write], {}
    job = (
        knn_job(source, out, block_rows=None)
        if command == "knn"
        else Job("ingest", sources=[str(source)], out=str(out))
    )
    for rows in VERSIONS.values():
        write(source, rows)
        run(job, moments := Moments({}))
        result = bd.open_result(out).load()
        clean[result.fingerprint] = result
        shutil.rmtree(out)

    stopped = 0
    for moment in range(1, moments.count + 1):
        write(source, VERSIONS["old"])
        actions = {moment: lambda: write(source, VERSIONS["new"])}
        if restored:
            actions[moment + 1] = lambda: write(source, VERSIONS["old"])
        try:
            run(job, Moments(actions))
        except bd.TransientError as error:
            assert f"{source} changed while" in str(error)  # noqa: PT017
            assert not out.exists()
            stopped += 1
        else:
            result = bd.open_result(out).load()
            xr.testing.assert_equal(result, clean[result.fingerprint])
            shutil.rmtree(out)
    assert 0 < stopped < moments.count


def test_a_write_that_leaves_the_times_as_they_were(tmp_path, out, monkeypatch):
    np.save(source := tmp_path / "x.npy", ROWS)
    hooks.replace(monkeypatch, stamp_file=lambda url: {url: {"size": 1}})
    with pytest.raises(bd.TransientError, match="changed while"):
        run(knn_job(source, out), AtStage("read", lambda: np.save(source, -ROWS)))


@pytest.mark.parametrize("harm", [lambda path: os.truncate(path, 500), os.remove])
def test_a_file_that_is_half_written_is_no_bad_input(tmp_path, out, harm):
    np.save(source := tmp_path / "x.npy", ROWS)
    with pytest.raises(bd.TransientError, match="changed while"):
        run(knn_job(source, out), AtStage("read", lambda: harm(source)))


def test_a_file_of_labels(source, tmp_path, out):
    (labels := tmp_path / "y.txt").write_text("a\nb\n" * 120)
    change = AtStage("read", lambda: labels.write_text("b\na\n" * 120))
    with pytest.raises(bd.TransientError, match=r"y\.txt changed while"):
        run(knn_job(source, out, labels=str(labels)), change)


def test_a_file_that_arrives_is_left_for_the_next_run(tmp_path, out):
    np.save(tmp_path / "1.npy", ROWS[:50])
    job = Job("ingest", sources=[f"{tmp_path}/*.npy"], out=str(out))
    run(job, AtStage("read", lambda: np.save(tmp_path / "2.npy", ROWS[50:])))
    assert bd.open_result(out).sizes["sample"] == 50
    with pytest.raises(bd.InputError, match="has since changed"):
        run(job)


def test_on_a_cluster_a_resumed_run_stops_and_the_next_one_passes(tmp_path, out, undisturbed):
    replace_store(source := tmp_path / "x.zarr", -ROWS[::-1])
    job = knn_job(source, out)
    with pytest.raises(KeyboardInterrupt):
        run(job, AtStage("search", interrupt))
    with pytest.raises(bd.TransientError, match="changed while"):
        run(job, AtStage("check", lambda: edit_store(source, ROWS)))
    run(job)
    assert_same_arrays(out, undisturbed[0])


def test_an_older_result_stays(tmp_path, out, undisturbed):
    np.save(source := tmp_path / "x.npy", ROWS)
    run(job := knn_job(source, out, overwrite=True))
    with pytest.raises(bd.TransientError):
        run(job, AtStage("read", lambda: np.save(source, -ROWS)))
    assert_same_arrays(out, undisturbed[0])


def test_a_model_that_is_replaced(source, tmp_path, out):
    def tune(rows):
        one = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 1}
        bd.tune(bd.as_features(rows, rows[:, 0] > 0), out=model, overwrite=True, **one)

    model = tmp_path / "M.zarr"
    tune(VERSIONS["old"])
    job = Job("predict", model=str(model), sources=[str(source)], out=str(out))
    with pytest.raises(bd.TransientError, match=r"M\.zarr changed while"):
        run(job, AtStage("read", lambda: tune(VERSIONS["new"])))


def test_an_array_in_python(out, monkeypatch):
    rows = ROWS.copy()
    hooks.replace(monkeypatch, function_monitor=lambda: AtStage("write", lambda: rows.fill(1)))
    with pytest.raises(bd.TransientError, match="changed while"):
        bd.nearest_neighbors(rows, out=out)
    assert not out.exists()


def test_read_features(tmp_path, out, monkeypatch):
    replace_store(store := tmp_path / "x.zarr", VERSIONS["old"])
    opened = bd.read_features(store)
    replace_store(store, VERSIONS["new"])
    with pytest.raises(bd.TransientError, match="changed while"):
        bd.nearest_neighbors(opened)

    np.save(source := tmp_path / "x.npy", ROWS)
    hooks.replace(monkeypatch, silent_progress=lambda *_: np.save(source, -ROWS))
    with pytest.raises(bd.TransientError, match="changed while"):
        bd.read_features(source, out=out)
    assert not out.exists()
