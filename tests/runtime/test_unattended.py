"""A recurring job's overlapping runs, its pruning, and predicting only new files."""

import json
import os
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from runtime import hooks
from runtime.job_support import (
    AtStage,
    Job,
    Monitor,
    interrupt,
    run_dated,
)

import bregdask as bd
from bregdask import InputError, TransientError


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hooks.replace(monkeypatch, heartbeat_seconds=0.05)
    Path("inbox").mkdir()


def write(name, version=0, rows=4, **more):
    rng = np.random.default_rng(version)
    ids = [f"{Path(name).stem}{version}-{row}" for row in range(rows)]
    frame = pd.DataFrame({"id": ids, "x": rng.random(rows), "y": rng.random(rows)} | more)
    frame.to_csv(name, index=False)


def ingest(version, monitor=None, **how):
    write("data.csv", version)
    job = Job("ingest", sources=["data.csv"], id="id", out="stores")
    return run_dated(job, monitor, **how).url


def tune(version, **how):
    write("train.csv", version, 20, kind=["a", "b"] * 10)
    grid = {"measures": ["euclidean"], "transforms": ["none"], "k": [1]}
    job = Job("tune", sources=["train.csv"], id="id", label="kind", out="models", **grid)
    return run_dated(job, **how).url


def predict(monitor=None, sources="inbox/*.csv", **how):
    """The files, with their versions, that the run handled."""
    job = Job("predict", model="models", sources=[sources], out="predictions")
    outcome = run_dated(job, monitor, only_new=True, **how)
    if outcome.state == "up to date":
        return []
    return sorted({id.partition("-")[0] for id in bd.open_result(outcome.url)["sample"].values})


def stored(root):
    return sorted(map(str, Path(root).glob("2*Z.zarr")))


def test_a_second_run_of_a_job_stops_at_once_even_if_the_data_has_changed():
    def second():
        with pytest.raises(TransientError, match="still going"):
            run_dated(Job("ingest", sources=["other.csv"], id="id", out="stores"))

    write("other.csv")
    assert stored("stores") == []
    first = ingest(0, AtStage("finish", second))
    assert os.listdir("stores") == [Path(first).name]


def test_a_run_names_the_one_that_died_before_it():
    class Told(Monitor):
        def took_over(self, flow_run_id):
            self.dead = flow_run_id

    record = {"token": "t", "host": socket.gethostname(), "pid": os.getpid(), "run": "earlier"}
    Path("stores/_work/claims").mkdir(parents=True)
    Path("stores/_work/claims/1").write_text(json.dumps(record))
    ingest(0, told := Told(), flow_run_id="later")
    assert told.dead == "earlier"


def test_only_old_finished_results_that_nobody_pinned_are_pruned():
    first, second = ingest(0), ingest(1)
    with pytest.raises(KeyboardInterrupt):
        ingest(2, AtStage("finish", interrupt))
    unfinished = stored("stores")[-1]
    Path("stores/mine.zarr").mkdir()
    fourth, fifth = ingest(3), ingest(4)
    assert stored("stores") == [first, second, unfinished, fourth, fifth]
    sixth = ingest(5, keep_last=2, pinned=[second])
    assert stored("stores") == [second, unfinished, fifth, sixth]
    assert Path("stores/mine.zarr").exists()


def test_pruning_that_is_cut_short_leaves_no_result_and_is_completed(monkeypatch):
    first, second = ingest(0), ingest(1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        hooks.after(patch, "remove", lambda url: first in url and interrupt())
        ingest(1, keep_last=1)
    assert bd.runs("stores").set_index("path")["state"][first] == "unfinished"
    ingest(1, keep_last=1)
    assert stored("stores") == [second]


def test_a_model_is_not_pruned_while_a_prediction_reads_it():
    first = tune(0)
    write("inbox/a.csv")
    assert predict(AtStage("read", lambda: tune(1, keep_last=1))) == ["a0"]
    assert stored("models")[0] == first
    second = tune(1, keep_last=1)
    assert os.listdir("models") == [Path(second).name]


def test_each_version_of_each_file_is_predicted_once(monkeypatch):
    assert predict() == []  # There is not even a model yet.
    tune(0)
    write("inbox/a.csv")
    write("inbox/b.csv")
    assert predict() == ["a0", "b0"]
    write("inbox/a.csv")  # The same bytes again.
    newer = tune(1)
    assert predict() == []
    write("inbox/b.csv", 1)
    write("inbox/c[1].csv")
    assert predict(keep_last=1) == ["b1", "c[1]0"]
    [result] = stored("predictions")
    assert bd.open_result(result).attrs["parameters"]["model"] == newer

    shutil.rmtree(result)
    hooks.replace(monkeypatch, hash_new_files=None)  # Old files are not read again.
    assert predict() == []


@pytest.mark.parametrize("stage", ["read", "write", "finish", None])
def test_an_interrupted_prediction_loses_and_repeats_nothing(stage, monkeypatch):
    tune(0)
    write("inbox/a.csv")
    with monkeypatch.context() as patch:
        hooks.after(patch, "run_new_files", lambda *_: interrupt())
        with pytest.raises(KeyboardInterrupt):
            predict(stage and AtStage(stage, interrupt))
    write("inbox/b.csv")
    assert predict(keep_last=1) == (["a0", "b0"] if stage else ["b0"])
    assert len(stored("predictions")) == 1
    assert predict() == []


@pytest.mark.parametrize("stage", ["fingerprint", "write"])
def test_a_file_that_changes_during_a_run_is_left_to_the_next(stage):
    tune(0)
    write("inbox/a.csv")
    with pytest.raises(TransientError, match="changed"):
        predict(AtStage(stage, lambda: write("inbox/a.csv", 1)))
    assert [predict(), predict()] == [["a1"], []]


def test_what_only_new_cannot_work_with_is_named():
    with pytest.raises(InputError, match=r"folder .*inbx of inbx/\*\.csv does not exist"):
        predict(sources="inbx/*.csv")
    write("inbox/a.csv")
    with pytest.raises(InputError, match="models is not a bregdask store"):
        predict()
    job = Job("predict", model="models", sources=["inbox/a.csv"], labels="y.txt", out="predictions")
    with pytest.raises(InputError, match="one labels file cannot fit them all"):
        hooks.check_as_served(job, only_new=True)
    Path("predictions/handled.json").write_text("{")
    with pytest.raises(InputError, match=r"handled\.json, the record of handled files, is damaged"):
        predict()


@pytest.mark.parametrize("other_files", [False, True])
def test_a_run_keeps_the_date_of_a_failed_one_only_if_it_resumes_that(other_files):
    tune(0)
    write("inbox/a.csv")
    with pytest.raises(KeyboardInterrupt):
        predict(AtStage("write", interrupt))
    failed = stored("predictions")
    if other_files:
        os.replace("inbox/a.csv", "a.csv")
        write("inbox/b.csv")
    assert predict() == ["b0" if other_files else "a0"]
    assert len(stored("predictions")) == 1
    assert (stored("predictions") > failed) == other_files


def test_a_run_does_not_take_the_date_of_one_that_met_a_bad_file():
    tune(0)
    write("inbox/a.csv")
    pending = {"result": "2020-01-01T000000Z.zarr", "files": {"/gone.csv": {}}}
    Path("predictions").mkdir()
    record = {"format_version": 1, "files": {}, "pending": pending}
    Path("predictions/handled.json").write_text(json.dumps(record))
    assert predict() == ["a0"]
    assert "2020-01-01" not in stored("predictions")[0]


def ids_in(path):
    table = (pd.read_csv if path.endswith("csv") else pd.read_parquet)(path)
    return sorted({id.partition("-")[0] for id in table["sample"]})


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"id,x\nq,1\n", "lacks 'y'"),
        pytest.param(b"id,x,y\nq,1,inf\n", "column 'y'", marks=pytest.mark.sweep),
        (b"\x1f\x8b\x08 cut short", "b.csv"),
    ],
)
def test_a_bad_file_fails_each_run_and_holds_up_no_other(content, reason):
    tune(0)
    write("inbox/a.csv")
    Path("inbox/b.csv").write_bytes(content)
    write("inbox/c.csv")
    with pytest.raises(InputError, match=reason) as raised:
        predict(export="csv")
    [result] = stored("predictions")
    assert str(raised.value).endswith(f"next run: 'b.csv'. The other new files are in {result}.")
    assert ids_in("predictions/latest.csv") == ["a0", "c0"]
    with pytest.raises(InputError, match=reason):
        predict()
    write("inbox/b.csv")
    assert predict() == ["b0"]
    found = bd.runs("predictions")
    assert found["state"].tolist() == ["failed", "failed", "finished"]
    assert found["rows"].fillna(0).tolist() == [8, 0, 4]
    assert reason in found["reason"][1]


def test_files_that_do_not_go_together_are_predicted_in_turn():
    tune(0)
    write("inbox/a.csv")
    write("inbox/b.csv", id=["a0-0", "b-1", "b-2", "b-3"])
    with pytest.raises(InputError, match="a0-0"):
        predict()
    assert [predict(), len(stored("predictions"))] == [["a0", "b"], 2]


def test_drift_fails_a_dated_run_unless_it_is_accepted():
    tune(0)
    write("inbox/a.csv", rows=40, x=np.arange(40) + 5)
    with pytest.raises(RuntimeError, match=r"drifted .* in 'x'"):
        predict()
    assert predict() == []
    job = Job("predict", model="models", sources=["inbox/a.csv"], out="all", fail_on_drift=False)
    assert bd.open_result(run_dated(job).url)["drift"]
    assert bd.runs(".")["state"].tolist() == ["finished", "failed", "finished"]


def test_each_result_gets_its_table_once_and_loses_it_when_pruned():
    tune(0)
    write("inbox/a.csv")
    with pytest.raises(KeyboardInterrupt):
        predict(AtStage("write the table", interrupt), export="parquet")
    write("inbox/b.csv")
    predict(export="parquet")
    tables = sorted(map(str, Path("predictions").glob("*.parquet")))
    assert list(map(ids_in, tables)) == [["a0"], ["b0"], ["b0"]]
    os.remove("predictions/latest.parquet")  # Someone takes it away.
    predict(export="parquet", keep_last=1)
    assert list(map(str, Path("predictions").glob("*.parquet"))) == [tables[1]]


def test_only_a_run_that_failed_for_good_is_listed_until_it_is_pruned(cli):
    def lose():
        raise TransientError("The store went away.")

    for run in ("retried", "given up"):
        with pytest.raises(TransientError):
            ingest(0, AtStage("read", lose), flow_run_id=run)
    assert bd.runs("stores")["state"].tolist().count("failed") == 2
    ingest(0, flow_run_id="retried")
    assert bd.trend("stores")["failed"].dropna().tolist() == ["The store went away."]
    printed = cli("trend stores --out trend.png", code=0).out
    assert "1 finished result. 1 run failed." in printed
    assert "failed. The store went away." in printed
    [record] = Path("stores/_failed").iterdir()
    record.rename(record.with_name("2020-01-01T000000Z-old.json"))
    ingest(1, keep_last=1)
    assert bd.runs("stores")["state"].tolist() == ["finished"]
