import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

from bregdask_flows._cli import main

PATIENCE = 400


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process."""

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        return Result(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def write_rows():
    """Writes the first rows of one table of three overlapping classes, in one step."""
    rng = np.random.default_rng(0)
    classes = np.arange(600) % 3
    frame = pd.DataFrame(rng.lognormal(size=(600, 4)) + np.eye(3, 4)[classes], columns=list("wxyz"))
    frame["kind"] = np.array(["a", "[bold]b", "c, d"])[classes]

    def write(rows):
        frame[:rows].to_csv("data.new", index=False)
        os.replace("data.new", "data.csv")
        return frame[:rows]

    return write


@pytest.fixture(scope="module")
def cluster():
    """One cluster for many jobs, which saves each the start of its own."""
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as started:
        yield started


class Programs:
    """Starts real processes that share one empty Prefect home, and ends them."""

    def __init__(self, home):
        self.home = home
        self.started = []
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
        self.environment = inherited | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PREFECT_HOME": str(home),
            "DO_NOT_TRACK": "1",
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        }

    def run(self, line, **variables):
        done = subprocess.run(
            shlex.split(line),
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def start(self, line, **variables):
        log = self.home / f"{len(self.started)}.log"
        with log.open("w") as file:
            process = psutil.Popen(
                shlex.split(line),
                env=self.environment | variables,
                stdout=file,
                stderr=file,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        process.log = log
        self.started.append(process)
        return process

    def until(self, condition, process):
        """The first true value of `condition`, which `process` must live to bring about."""
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert process.poll() is None, process.log.read_text()
            assert time.monotonic() < deadline, process.log.read_text()
            time.sleep(0.25)
        return value

    def end(self, process):
        if process.poll() is None:
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    started = Programs(tmp_path_factory.mktemp("prefect"))
    yield started
    for process in started.started:
        started.end(process)
