"""What the tests of jobs share: a small job of several rounds, and real Dask processes."""

import json
import os
import re
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import xarray as xr
from command_line import cli
from runtime import hooks
from runtime.forked import Forked

from bregdask import InputError, TransientError, open_result

HERE = Path(__file__).parent
ROWS = np.random.default_rng(0).normal(size=(240, 5))
FLAGS = {"k": "-k", "measures": "--measure", "transforms": "--transform"}
ARGUMENTS = ("model", "folder", "sources")
ERRORS = {1: TransientError, 2: InputError, 130: KeyboardInterrupt}


class Job:
    """A command, and its options by their names in Python."""

    def __init__(self, command, **options):
        self.command, self.options, self.out = command, options, options["out"]

    def but(self, **options):
        return Job(self.command, **self.options | options)

    def words(self):
        """The command line."""
        words = [self.command, "--no-prefect"]
        for name, value in self.options.items():
            flag = FLAGS.get(name, f"--{name.replace('_', '-')}")
            for each in value if isinstance(value, list) else [value]:
                if name in ARGUMENTS:
                    words.append(each)
                elif each is True:
                    words.append(flag)
                elif each is not None and each is not False:
                    words += [flag, str(each)]
        return words


def knn_job(source, out, **options):
    defaults = {"measure": "euclidean", "k": 3, "block_rows": 30}
    return Job("knn", sources=[str(source)], out=str(out), **defaults | options)


class Ran(NamedTuple):
    url: str
    state: str
    out: str
    err: str


def run(job, monitor=None):
    """Run the command line. An exit status is raised as the error that it stands for."""
    with pytest.MonkeyPatch.context() as patch:
        hooks.replace(patch, command_monitor=lambda console: monitor or Monitor())
        code, out, err = cli(*job.words())
    if code:
        [message] = re.findall(r"^(?:Error: |Interrupted\.)(.*)", err, re.MULTILINE)
        raise ERRORS[code](message)
    said = re.search(f"^{re.escape(job.out)} is (.*)\\.$", err, re.MULTILINE)
    return Ran(job.out, said[1] if said else "planned", out, err)


def run_dated(job, monitor=None, **how):
    return hooks.run_as_flow(job, monitor or Monitor(), dated=True, **how)


def assert_same_arrays(url, expected_url):
    xr.testing.assert_equal(open_result(url).load(), open_result(expected_url).load())


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Monitor:
    """Follows a run, in place of the progress bar."""

    def stage(self, name, work):
        return work()

    def progress(self, done, total):
        pass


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
        words = [*arguments, "--dashboard-address", "127.0.0.1:0"]
        path = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        with open(os.devnull) as nothing, open(path, "wb") as log:
            streams = nothing, log, log
            process = Forked("dask", words, streams, self.environment | environment, self.folder)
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
    """A process that runs the job, and waits at the `count`th such event until `stdin` closes."""
    words = [event, str(count), *job.words()]
    with ExitStack() as stack:
        (waits, stdin), (stdout, prints), (stderr, complains) = (
            [
                stack.enter_context(open(end, mode))
                for end, mode in zip(os.pipe(), "rw", strict=True)
            ]
            for _ in range(3)
        )
        with waits, prints, complains:
            streams = waits, prints, complains
            process = Forked("runtime.paused_run", words, streams, os.environ, Path.cwd())
        stack.callback(process.wait)
        stack.callback(process.kill)
        line = stdout.readline()
        assert line, stderr.read()
        process.kept, process.stdin, process.stderr = json.loads(line), stdin, stderr
        yield process
