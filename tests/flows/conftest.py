import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from command_line import Result
from distributed import LocalCluster

PATIENCE = 400


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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

    def close(self):
        for process in self.started:
            self.end(process)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """With no Prefect server, so that a command starts the embedded one."""
    with closing(Programs(tmp_path_factory.mktemp("prefect"))) as started:
        yield started


class Api:
    """A Prefect server on loopback. Its `programs` are pointed at it."""

    def __init__(self, programs):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port, self.programs = free.getsockname()[1], programs
        url = f"http://127.0.0.1:{self.port}/api"
        programs.environment |= {
            "PREFECT_API_URL": url,
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
        }
        self.client = httpx.Client(base_url=url, timeout=120, trust_env=False)

    def start(self):
        line = f"prefect server start --host 127.0.0.1 --port {self.port} --no-ui"
        self.server = self.programs.start(line)
        self.programs.until(lambda: self.answers("/health"), self.server)

    def request(self, method, path, body=None):
        """The server answers 503 while SQLite is locked, and expects its clients to ask again."""
        for _ in range(60):
            response = self.client.request(method, path, json=body)
            if response.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                break
            time.sleep(0.5)
        return response.raise_for_status().content and response.json()

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, **body):
        return self.request("POST", path, body)

    def answers(self, path):
        with suppress(httpx.TransportError):
            return self.client.get(path).is_success

    def of_run(self, things, run_id):
        if things == "task_runs":
            return self.post("/task_runs/filter", flow_runs={"id": {"any_": [run_id]}})
        return self.post(f"/{things}/filter", **{things: {"flow_run_id": {"any_": [run_id]}}})

    def log(self, run_id):
        return "\n".join(line["message"] for line in self.of_run("logs", run_id))

    def ending(self, run_id):
        state = self.get(f"/flow_runs/{run_id}")["state_type"]
        return state if state in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") else None


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    """One server for every test that needs any."""
    with closing(Programs(tmp_path_factory.mktemp("prefect"))) as programs:
        api = Api(programs)
        with api.client:
            api.start()
            yield api


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item, nextitem):
    """The tests of the server come in a row. Left idle, it would take a tenth of a core."""
    if "api" in (item.funcargs or {}) and "api" not in getattr(nextitem, "fixturenames", ()):
        item.funcargs["api"].server.terminate()
