"""Flows, schedules and work pools, against one `prefect server start` on loopback."""

import json
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from distributed import Status
from runtime import hooks

import bregdask as bd

DEPLOY = Path(__file__).parents[3] / "deploy"


@pytest.fixture
def programs(api):
    return api.programs


def read_attributes(url):
    return (read_json(Path(url, "zarr.json")) or {}).get("attributes")


def read_json(path):
    """None while the file is missing or half written."""
    with suppress(FileNotFoundError, json.JSONDecodeError):
        return json.loads(path.read_text())


def finished(root):
    stores = sorted(Path(root).glob("*.zarr"))
    return [url for url in stores if (read_attributes(url) or {}).get("finished")]


def assert_as_in_full(url, **options):
    full = bd.evaluate(bd.read_features("data.csv", label="kind"), **options)
    stored = xr.open_zarr(url)
    for name in ("neighbor", "score", "ties", "predicted", "accuracy"):
        assert stored[name].values.tolist() == full[name].values.tolist()


def test_a_schedule_fires_twice_and_goes_on_from_the_last_result(
    api, programs, cluster, write_rows
):
    write_rows(100)
    Path("jobs.toml").write_text(f"""
        root = "[b]*results*"
        scheduler = "{cluster.scheduler_address}"
        [jobs.often]
        command = "evaluate"
        interval = 3
        timezone = "Asia/Tokyo"
        sources = ["data.csv"]
        label = "kind"
        measures = ["cosine", "angle-tv"]
        k = 3
    """)
    root = "[b]*results*/often"
    serving = programs.start("bregdask serve jobs.toml")
    [first] = programs.until(lambda: finished(root), serving)
    write_rows(110)
    [second] = programs.until(lambda: finished(root)[1:], serving)
    attributes = read_attributes(second)
    run_id = attributes["flow_run_id"]
    assert programs.until(lambda: api.ending(run_id), serving) == "COMPLETED"
    programs.until(lambda: f"{second.name} is finished" in api.log(run_id), serving)
    programs.end(serving)

    assert attributes["parameters"]["previous"] == str(first.absolute())
    assert "100 old rows, 10 new" in api.log(run_id)
    assert_as_in_full(second, measures=["cosine", "angle-tv"], k=3)

    deployment = api.get("/deployments/name/bregdask-evaluate/often")
    assert deployment["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
    assert deployment["parameter_openapi_schema"]["properties"]["k"]["type"] == "integer"
    states = api.post("/flow_runs/filter", deployments={"id": {"any_": [deployment["id"]]}})
    spans = sorted((r["start_time"], r["end_time"] or "9") for r in states if r["run_count"])
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    assert any(run["state_type"] == "CANCELLED" for run in states)
    run = api.get(f"/flow_runs/{run_id}")
    assert run["name"] == f"often-{run['expected_start_time'][:19].replace(':', '')}Z"

    def stages():
        return {task["name"] for task in api.of_run("task_runs", run_id)}

    programs.until(lambda: stages() >= attributes["timings"].keys(), api.server)
    artifacts = api.of_run("artifacts", run_id)
    assert {each["data"] for each in artifacts if each["type"] == "progress"} == {100}
    [table] = [each for each in artifacts if each["type"] == "table"]
    assert table["key"] == "accuracies-often"
    assert r"\[b\]\*results\*" in table["description"]
    shown = {row["measure"]: row["accuracy"] for row in json.loads(table["data"])}
    stored = xr.open_zarr(second)["accuracy"].to_series().to_dict()
    assert shown == pytest.approx(stored, abs=1e-4)


def test_three_nights_with_a_good_file_a_malformed_one_and_other_units(
    api, programs, cluster, write_rows, cli
):
    rows = write_rows(600)
    one = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 5}
    bd.tune(rows[:300], label="kind", **one, out="model.zarr")
    Path("inbox").mkdir()
    Path("inbox/0.csv").write_text("w,x\n1,2\n")  # It does not keep the job from being served.
    Path("jobs.toml").write_text(f"""
        root = "results"
        scheduler = "{cluster.scheduler_address}"
        [jobs.nights]
        command = "predict"
        cron = "0 0 29 2 *"
        model = "model.zarr"
        sources = "inbox/*.csv"
        only_new = true
        export = "csv"
    """)
    serving, path = programs.start("bregdask serve jobs.toml"), "/deployments/name/bregdask-predict"
    programs.until(lambda: api.answers(f"{path}/nights"), serving)

    def night(last_words):
        run = api.post(f"/deployments/{api.get(f'{path}/nights')['id']}/create_flow_run")["id"]
        ending = programs.until(lambda: api.ending(run), serving)
        programs.until(lambda: last_words in api.log(run), serving)
        assert "Traceback" not in api.log(run)
        message = api.get(f"/flow_runs/{run}")["state"]["message"]
        return ending, message, len(pd.read_csv("results/nights/latest.csv"))

    rows[300:400].to_csv("inbox/0.csv", index=False)
    assert night("The rows show no drift")[::2] == ("COMPLETED", 100)

    Path("inbox/1.csv").write_text("w,x,y,z\n1,2,3,4\n1,2,three,4\n")
    rows[400:450].to_csv("inbox/2.csv", index=False)
    ending, message, predicted = night("Finished in state Failed")
    assert (ending, predicted) == ("FAILED", 50)
    assert "1.csv" in message
    assert "'three'" in message

    Path("inbox/1.csv").unlink()
    rows[450:].assign(y=rows["y"] * 2.5).to_csv("inbox/3.csv", index=False)
    ending, message, predicted = night("Finished in state Failed")
    assert (ending, predicted) == ("FAILED", 150)
    assert "drifted from the training rows in 'y'" in message
    programs.end(serving)
    assert "Traceback" not in serving.log.read_text()

    assert bd.runs("results")["state"].tolist() == ["finished", "failed", "failed"]
    assert bd.trend("results")["drifted"].tolist() == ["", "", "y"]
    assert "3 finished results. 2 runs failed." in cli("trend results").out


@pytest.fixture
def in_mid_search(cluster, monkeypatch):
    """Tells whether the worker is held, late in a search of eight blocks, until it is closed.

    Such a search is too short to be caught by watching its checkpoints from outside.
    """
    [worker], held = cluster.workers.values(), threading.Event()

    def search_blocks(real, *arguments):
        if not held.is_set() and any(Path().glob("results/**/checkpoints-*/*-round-2*")):
            held.set()
            while worker.status == Status.running:
                time.sleep(0.05)
        return real(*arguments)

    hooks.wrap(monkeypatch, "search_blocks", search_blocks)
    return held.is_set


def test_a_schedule_outlives_a_reboot_and_a_run_outlives_its_server(
    api, programs, cluster, write_rows, in_mid_search
):
    write_rows(240)
    Path("jobs.toml").write_text(f"""
        root = "results"
        scheduler = "{cluster.scheduler_address}"
        [jobs.sturdy]
        command = "evaluate"
        interval = 5
        sources = ["data.csv"]
        label = "kind"
        measures = ["cosine", "euclidean"]
        block_rows = 30
        wait = 600
    """)
    root = Path("results/sturdy")

    def holder():
        leases = sorted(root.glob("_work/claims/[0-9]"))
        return leases and (read_json(leases[-1]) or {}).get("run")

    serving = programs.start("bregdask serve jobs.toml")
    programs.until(in_mid_search, serving)
    cluster.scale(0)  # The run now waits in mid-search.
    killed, path = holder(), "/deployments/name/bregdask-evaluate/sturdy"
    # An earlier release left a limit, whose one slot is taken.
    api.request("PATCH", f"/deployments/{api.get(path)['id']}", {"concurrency_limit": 1})
    limit = api.get(path)["global_concurrency_limit"]["id"]
    api.request("PATCH", f"/v2/concurrency_limits/{limit}", {"active_slots": 1})
    programs.end(api.server)
    programs.end(serving)
    [store] = root.glob("*.zarr")
    assert not finished(root)

    serving = programs.start("bregdask serve jobs.toml")
    programs.until(lambda: "Waiting for it" in serving.log.read_text(), serving)
    api.start()
    resumed = programs.until(lambda: holder() != killed and holder(), serving)
    assert programs.until(lambda: api.ending(killed), serving) == "CRASHED"
    details = api.get(f"/flow_runs/{resumed}")["state"]["state_details"]
    assert details["deployment_concurrency_lease_id"] is None

    programs.end(api.server)
    api.start()
    cluster.scale(1)
    assert programs.until(lambda: api.ending(resumed), serving) == "COMPLETED"
    programs.until(lambda: "Resuming from the checkpoints" in api.log(resumed), serving)
    programs.end(serving)
    assert finished(root) == [store]
    assert read_attributes(store)["flow_run_id"] == resumed
    assert_as_in_full(store, measures=["cosine", "euclidean"])


def test_a_worker_resumes_a_cancelled_run_of_prefect_yaml(
    api, programs, cluster, write_rows, in_mid_search
):
    write_rows(240)
    worker = programs.start("prefect worker start --pool bregdask --type process")
    programs.until(lambda: "started" in worker.log.read_text(), worker)
    deployed = programs.run(
        f"prefect --no-prompt deploy --all --prefect-file {DEPLOY / 'prefect.yaml'}",
        BREGDASK_SOURCE=str(Path("data.csv").absolute()),
        BREGDASK_LABEL="kind",
        BREGDASK_RESULTS=str(Path("results").absolute()),
        BREGDASK_SCHEDULER=cluster.scheduler_address,
    )
    assert deployed.code == 0, deployed
    deployment = api.get("/deployments/name/bregdask-evaluate/nightly-on-pool")
    # Prefect passes over misspelled keys, so see that each one took effect.
    assert deployment["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
    assert not deployment["global_concurrency_limit"]
    assert not deployment["pull_steps"]
    api.post(f"/deployments/{deployment['id']}/pause_deployment")

    def start():
        parameters = {"block_rows": 30, "wait": 600}
        path = f"/deployments/{deployment['id']}/create_flow_run"
        return api.post(path, parameters=parameters)["id"]

    cancelled = start()
    programs.until(in_mid_search, worker)
    cluster.scale(0)  # The run now waits, and cannot finish before it is cancelled.
    overlapping = start()
    assert programs.until(lambda: api.ending(overlapping), worker) == "CANCELLED"
    assert "still going" in api.get(f"/flow_runs/{overlapping}")["state"]["message"]
    api.post(f"/flow_runs/{cancelled}/set_state", state={"type": "CANCELLING"})
    assert programs.until(lambda: api.ending(cancelled), worker) == "CANCELLED"
    [store] = Path("results").iterdir()
    assert not finished("results")

    cluster.scale(1)
    resumed = start()
    assert programs.until(lambda: api.ending(resumed), worker) == "COMPLETED"
    programs.until(lambda: "Resuming from the checkpoints" in api.log(resumed), worker)
    programs.end(worker)
    assert list(Path("results").iterdir()) == finished("results") == [store]
    assert_as_in_full(store, measures=["cosine", "euclidean", "angle-tv"])


RETRY = """
import json, logging, pathlib, sys
from bregdask_flows import evaluate, ingest

rival = pathlib.Path("f.zarr/_work/claims/1")
rival.parent.mkdir(parents=True)
rival.write_text(json.dumps(dict(token="theirs", host="elsewhere", pid=1)))

class RivalEnds(logging.Handler):
    def emit(self, record):
        if "Retry 1 of 3" in record.getMessage():
            print("retry")
            rival.unlink()

logging.getLogger("bregdask").addHandler(RivalEnds())
options = dict(sources=["data.csv"], scheduler=sys.argv[1], retry_delay=0, group="")
print(ingest(out="f.zarr", label="kind", **options).state)
options["return_state"] = True
print(ingest(out="g.zarr", label="knid", **options).state_details.flow_run_id)
options |= dict(measures=["cosine"], fail_below=1)
print(evaluate(out="r.zarr", label="kind", **options).state_details.flow_run_id)
"""


def test_only_a_passing_fault_is_retried(api, programs, cluster, write_rows):
    write_rows(30).iloc[[*range(30), 0]].to_csv("data.csv", index=False)
    Path("retry.py").write_text(RETRY)
    code, out, err = programs.run(f"python retry.py {cluster.scheduler_address}")
    assert code == 0, err
    *printed, refused, below = out.split()
    assert printed == ["retry", "finished"]
    assert api.ending(refused) == api.ending(below) == "FAILED"
    assert "less than fail_below" in api.get(f"/flow_runs/{below}")["state"]["message"]
    assert read_attributes("r.zarr")["finished"]
    programs.until(lambda: "exact copy" in api.log(below), api.server)  # a warning of the summary

    def attempts(run_id, name):
        tasks = api.of_run("task_runs", run_id)
        return [t["run_count"] for t in tasks if (t["name"], t["state_type"]) == (name, "FAILED")]

    assert programs.until(lambda: attempts(refused, "ingest"), api.server) == [1]
    assert programs.until(lambda: attempts(below, "evaluate"), api.server) == [1]


def test_bad_input_inside_a_flow_is_one_message(api, programs, cluster, write_rows):
    write_rows(9).assign(x=float("inf")).to_csv("data.csv", index=False)
    code, out, err = programs.run(
        f"bregdask knn data.csv --label kind --out r.zarr --scheduler {cluster.scheduler_address}"
    )
    assert (code, out) == (2, "")
    assert err.startswith("Error: ")
    assert "--invalid skip" in err
    assert err.count("\n") == 1
    [run] = api.post("/flow_runs/filter", flows={"name": {"any_": ["bregdask-knn"]}})
    assert run["state_type"] == "FAILED"
