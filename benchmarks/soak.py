"""Scheduled tuning and prediction on SeaweedFS, with files arriving and processes being killed.

    python benchmarks/soak.py /tmp/soak --cycles 30

It needs SeaweedFS's `weed` on the path. In each cycle new files arrive, something is killed while a
run is writing, and the schedules must catch up. After each, every row must have been predicted
exactly once, and every result must equal that of a clean run. It exits with 1 otherwise.
"""

import argparse
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import fsspec
import httpx
import numpy as np
import pandas as pd
import xarray as xr
from services import Services

import bregdask as bd
from bregdask._store.series import is_finished, newest_first
from bregdask._store.store import read_attributes

BUCKET = "s3://soak"
KEEP_LAST = 3
GRID = {"measures": ["euclidean", "cosine"], "transforms": ["standard"], "k": [1, 5]}
JOBS = """
root = "{bucket}/results"
scheduler = "{scheduler}"
keep_last = {keep_last}
retry_delay = 5

[jobs.models]
command = "tune"
interval = {interval}
sources = "{bucket}/train/*.csv"
label = "kind"
id = "id"
block_rows = 100
{grid}

[jobs.inbox]
command = "predict"
interval = {interval}
model = "{bucket}/results/models"
sources = "{bucket}/inbox/*.csv"
only_new = true
"""
# What each fault kills. Killing `serve` kills its runs too.
FAULTS = {
    "run": [],
    "worker": ["worker 1"],
    "Dask scheduler": ["scheduler", "worker 1", "worker 2"],
    "Prefect server": ["prefect"],
    "serve": ["serve"],
    "reboot": ["prefect", "serve"],
    "SeaweedFS": ["s3"],
}


class Soak:
    def __init__(self, services: Services, seed: int) -> None:
        self.services, self.s3 = services, fsspec.filesystem("s3", use_listings_cache=False)
        self.rng, self.random = np.random.default_rng(seed), random.Random(seed)
        self.sent: dict[str, list[pd.DataFrame]] = {"train": [], "inbox": []}
        self.inbox: list[str] = []
        self.results: dict[str, dict[str, xr.Dataset]] = {"models": {}, "inbox": {}}
        self.clean: dict[str, xr.Dataset] = {}

    def send(self, folder: str, rows: int, name: str | None = None) -> str:
        """Upload a file of rows whose ids no other file, or version of this one, has."""
        number, kinds = len(self.sent[folder]), self.rng.integers(3, size=rows)
        values = (self.rng.normal(size=(rows, 4)) + 1.5 * np.eye(3, 4)[kinds]).round(3)
        frame = pd.DataFrame(values, columns=list("wxyz"))
        frame["id"] = [f"{folder}-{number:03}-{row}" for row in range(rows)]
        if folder == "train":
            frame["kind"] = np.array(list("abc"))[kinds]
        self.sent[folder].append(frame)
        name = name or f"{BUCKET}/{folder}/{number:03}.csv"
        self.services.until(lambda: [self.s3.pipe(name, frame.to_csv(index=False).encode())])
        return name

    def cycle(self, fault: str) -> str:
        before = {
            job: set(self.services.until(lambda j=job: [names(j)])[0]) for job in self.results
        }
        self.send("train", 10)
        arrivals = self.random.choice([0, 1, 1, 2])
        changed = bool(self.inbox) and self.random.random() < 0.2
        if changed:
            self.send("inbox", 20, self.random.choice(self.inbox))
        self.inbox += [self.send("inbox", 20) for _ in range(arrivals)]

        job = self.random.choice(list(self.results)) if arrivals or changed else "models"
        (name, *_) = self.services.until(lambda: set(names(job)) - before[job], pause=0.2)
        time.sleep(self.random.uniform(0, 1.5))
        late = is_finished(f"{BUCKET}/results/{job}/{name}")
        self.services.kill(*FAULTS[fault])
        self.services.start(*FAULTS[fault])
        if fault == "run":
            self.services.kill_runs()
        self.services.until(self.caught_up)
        moment = "just after" if late else "during"
        return f"{arrivals} new, {changed:d} changed; {fault} killed {moment} a run of {job}"

    def caught_up(self) -> bool:
        """Copy each new result, since it will be pruned."""
        for job, copies in self.results.items():
            for url in (f"{BUCKET}/results/{job}/{name}" for name in names(job)):
                if url not in copies and is_finished(url):
                    copies[url] = bd.open_result(url).load()
        trained = [model.sizes["sample"] for model in self.results["models"].values()]
        return sum(map(len, self.sent["train"])) in trained and all(self.times_predicted())

    def times_predicted(self) -> list[int]:
        seen = Counter(i for r in self.results["inbox"].values() for i in r["sample"].values)
        return [seen[id] for frame in self.sent["inbox"] for id in frame["id"]]

    def check(self) -> None:
        """A clean run is an undisturbed one in this process, from a plain file."""
        if set(times := Counter(self.times_predicted())) - {1}:
            sys.exit(f"Rows by the times that they were predicted: {dict(times)}")
        file, clean = self.services.folder / "clean.csv", self.clean

        def rows_of(result: xr.Dataset, folder: str, **reading: str) -> xr.Dataset:
            rows = pd.concat(self.sent[folder]).set_index("id", drop=False)
            rows.loc[result["sample"].values.tolist()].to_csv(file, index=False)
            return bd.read_features(file, id="id", **reading)

        for url, result in (self.results["models"] | self.results["inbox"]).items():
            if url in clean:
                continue
            if model := result.attrs["parameters"].get("model"):
                clean[url] = bd.predict(clean[model], rows_of(result, "inbox")).load()
            else:
                clean[url] = bd.tune(rows_of(result, "train", label="kind"), **GRID).load()
            ours, theirs = values_of(result), values_of(clean[url])
            if differing := {name for name, _ in ours.items() ^ theirs.items()}:
                sys.exit(f"{url} differs from a clean run's result in {differing}")


def names(job: str) -> list[str]:
    root = f"{BUCKET}/results/{job}"
    return [name for name in newest_first(root) if read_attributes(f"{root}/{name}")]


def values_of(result: xr.Dataset) -> dict[str, str]:
    return {str(name): repr(array.values.tolist()) for name, array in result.variables.items()}


def flow_runs(state: str) -> int:
    having = {"flow_runs": {"state": {"type": {"any_": [state]}}}}
    url = f"{os.environ['PREFECT_API_URL']}/flow_runs/count"
    return httpx.post(url, json=having, timeout=60, trust_env=False).raise_for_status().json()


def run(services: Services, arguments: argparse.Namespace) -> None:
    soak, start = Soak(services, arguments.seed), time.monotonic()
    grid = "\n".join(f"{key} = {value}" for key, value in GRID.items())
    settings = {"bucket": BUCKET, "scheduler": services.scheduler, "keep_last": KEEP_LAST}
    jobs = JOBS.format(interval=arguments.interval, grid=grid, **settings)
    (services.folder / "jobs.toml").write_text(jobs)
    services.start(*(name for name in services.commands if name != "serve"))
    services.until(lambda: [soak.s3.makedirs(BUCKET, exist_ok=True)])
    soak.send("train", 150)
    services.start("serve")
    services.until(soak.caught_up)
    soak.check()

    faults: list[str] = []
    for number in range(1, arguments.cycles + 1):
        faults = faults or soak.random.sample(list(FAULTS), len(FAULTS))
        said = soak.cycle(faults.pop())
        soak.check()
        print(f"{time.monotonic() - start:6.0f} s  cycle {number}: {said}", flush=True)
    # Further runs, which have nothing to do, must repeat nothing.
    completed = services.until(lambda: flow_runs("COMPLETED"))
    services.until(lambda: flow_runs("COMPLETED") >= completed + 4)
    services.kill("serve")
    services.until(soak.caught_up)
    soak.check()

    states = ("COMPLETED", "CANCELLED", "FAILED", "CRASHED", "RUNNING")
    print(f"Flow runs: {', '.join(f'{flow_runs(state)} {state.lower()}' for state in states)}")
    print(f"Each of {len(soak.sent['inbox'])} versions of files was predicted exactly once.")
    for job, results in soak.results.items():
        kept = sum(bd.runs(f"{BUCKET}/results/{job}")["state"] == "finished")
        print(f"All {len(results)} results of {job} equal a clean run's, and {kept} are kept.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="a new folder for the servers' data and logs")
    parser.add_argument("--cycles", type=int, default=30)
    parser.add_argument("--interval", type=int, default=15, help="seconds between a job's runs")
    parser.add_argument("--patience", type=float, default=900, help="seconds to wait for progress")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    services = Services(arguments.folder.absolute(), arguments.patience)
    try:
        run(services, arguments)
    finally:
        services.kill(*list(services.running))


if __name__ == "__main__":
    main()
