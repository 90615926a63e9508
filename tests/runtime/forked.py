"""Processes that start with our dependencies imported, which saves each some seconds.

They are forked from a server that has never imported bregdask, so to it they are new.
"""

import multiprocessing
import os
import runpy
import signal
import sys
from multiprocessing.connection import Connection

CONTEXT = multiprocessing.get_context("forkserver")
IMPORTED = [
    *("dask.array", "distributed", "numba", "pandas", "pyarrow.compute", "pydantic", "pytest"),
    *("rich.progress", "scipy.linalg", "scipy.sparse", "scipy.spatial", "typer", "xarray", "zarr"),
]


class Forked:
    """`python -m module arguments`. `streams` are open files for its input, output and errors."""

    def __init__(self, module, arguments, streams, environment, folder):
        CONTEXT.set_forkserver_preload(IMPORTED)
        sent = [Connection(os.dup(stream.fileno())) for stream in streams]
        self._process = CONTEXT.Process(
            target=_run, args=(module, arguments, sent, dict(environment), folder)
        )
        self._process.start()
        self.pid = self._process.pid
        for each in sent:
            each.close()

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds=60):
        self._process.join(seconds)
        assert self.poll() is not None, "the process did not end"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(module, arguments, streams, environment, folder):
    import dask

    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
    sys.stdin, sys.stdout, sys.stderr = os.fdopen(0), os.fdopen(1, "w"), os.fdopen(2, "w", 1)
    sys.argv = [module, *arguments]
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    dask.config.refresh()
    runpy.run_module(module, run_name="__main__", alter_sys=True)
