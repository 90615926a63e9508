"""What the tests of jobs share: a small job of several rounds, and real Dask processes."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xarray as xr

from bregdask._api import KnnJob
from bregdask._monitor import Monitor
from bregdask._store.store import open_result

HERE = Path(__file__).parent
ROWS = np.random.default_rng(0).normal(size=(240, 5))


def knn_job(source, out, **options):
    defaults = {"measure": "euclidean", "k": 3, "block_rows": 30}
    return KnnJob(sources=[str(source)], out=str(out), **defaults | options)


def assert_same_arrays(url, expected_url):
    xr.testing.assert_equal(open_result(url).load(), open_result(expected_url).load())


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class AtStage(Monitor):
    """Calls `act` as the stage whose name starts with `prefix` begins."""

    def __init__(self, prefix, act):
        self.prefix, self.act = prefix, act

    def stage(self, name, work):
        if name.startswith(self.prefix):
            self.act()
        return work()


def interrupt():
    raise KeyboardInterrupt


class Cluster:
    """`dask scheduler` and `dask worker` as processes of their own, on loopback."""

    def __init__(self, folder, protocol="tcp", **environment):
        self.folder, self.protocol = Path(folder), protocol
        self.environment = os.environ | environment
        self.address = f"{protocol}://127.0.0.1:{free_port()}"
        self.processes = []

    def scheduler(self, *options):
        return self._start("scheduler", "--host", self.address, "--no-dashboard", *options)

    def worker(self, *options, **environment):
        fixed = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
        preload = ["--preload", str(HERE / "worker_faults.py")]
        return self._start("worker", self.address, *fixed, *preload, *options, **environment)

    def _start(self, *arguments, **environment):
        command = [sys.executable, "-m", "dask", *arguments, "--dashboard-address", "127.0.0.1:0"]
        with open(self.folder / f"{arguments[0]}-{len(self.processes)}.log", "wb") as log:
            process = subprocess.Popen(
                command, env=self.environment | environment, cwd=self.folder, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()


@contextmanager
def paused_client(job, event, count):
    """A process that runs the job, and waits for a line of input at the `count`th such event."""
    command = [
        sys.executable,
        str(HERE / "paused_run.py"),
        job.model_dump_json(),
        event,
        str(count),
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            process.kept = json.loads(line)
            yield process
        finally:
            process.kill()
