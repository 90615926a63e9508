"""Dated results: when a recurring job does nothing, resumes, or goes on from the last result."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from runtime.job_support import (
    ROWS,
    AtStage,
    Job,
    interrupt,
    run_dated,
)

import bregdask as bd


def write_rows(rows):
    np.save("data.npy", ROWS[:rows])


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(30)
    return Job("knn", sources=["data.npy"], out="root")


def interrupted_run(job):
    with pytest.raises(KeyboardInterrupt):
        run_dated(job, AtStage("write the result", interrupt))
    return backdate()


def backdate():
    """Move the newest store to an earlier day, as a day's wait would."""
    stores = sorted(Path("root").glob("2*Z.zarr"))
    return str(stores[-1].rename(f"root/2020-01-0{len(stores)}T020000Z.zarr"))


def test_unchanged_data_writes_nothing(job):
    run_dated(job)
    first = backdate()
    Path("root/notes.zarr").mkdir()
    before = {path: path.stat().st_mtime_ns for path in Path("root").rglob("*")}
    outcome = run_dated(job)
    assert (outcome.url, outcome.state) == (first, "up to date")
    assert {path: path.stat().st_mtime_ns for path in Path("root").rglob("*")} == before


def test_changed_parameters_give_a_new_result(job):
    run_dated(job)
    first = backdate()
    outcome = run_dated(job.but(k=2))
    assert [xr.open_zarr(url).sizes["rank"] for url in (first, outcome.url)] == [1, 2]


def test_an_interrupted_run_of_the_same_data_is_resumed(job):
    interrupted = interrupted_run(job)
    outcome = run_dated(job)
    assert (outcome.url, outcome.state) == (interrupted, "finished")


def test_an_interrupted_run_of_other_data_is_passed_over(job):
    run_dated(job)
    first = backdate()
    write_rows(35)
    interrupted = interrupted_run(job)
    write_rows(40)
    outcome = run_dated(job)
    assert outcome.url > interrupted
    result = xr.open_zarr(outcome.url)
    assert (result.sizes["sample"], result.attrs["parameters"]["previous"]) == (40, first)


def test_predict_passes_over_the_models_that_failed(job):
    def tune(labels, least):
        np.save("labels.npy", labels)
        how = {"measures": ["euclidean"], "transforms": ["none"], "k": [1], "fail_below": least}
        tuning = Job("tune", sources=["x.npy"], labels="labels.npy", out="models", **how)
        try:
            return run_dated(tuning, keep_last=1).url
        except RuntimeError as error:
            return error.outcome.url

    def used():
        url = run_dated(Job("predict", model="models", sources=["x.npy"], out="root")).url
        return xr.open_zarr(url).attrs["parameters"]["model"]

    np.save("x.npy", np.arange(20.0)[:, None] ** 2)
    sound = tune(np.arange(20) // 10, 0.9)
    failed = tune(alternating := np.arange(20) % 2, 0.9)
    assert used() == sound != failed
    assert tune(alternating, None) == failed == used()
    tune(alternating, 0.9)
    with pytest.raises(
        bd.InputError, match="Every model in models scored less than the fail_below"
    ):
        used()
