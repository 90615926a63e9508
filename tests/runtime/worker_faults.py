"""Loaded by the tests' workers. The environment says which fault, if any, a worker has."""

import io
import itertools
import os
import signal
from functools import partial

import bregdask


def dask_setup(worker):
    if version := os.environ.get("PRETEND_VERSION"):
        bregdask.__version__ = version
    if hidden := os.environ.get("HIDDEN"):

        def unless_hidden(real, path, *others, **options):
            if str(path).startswith(hidden):
                raise FileNotFoundError(path)
            return real(path, *others, **options)

        os.stat, io.open = partial(unless_hidden, os.stat), partial(unless_hidden, io.open)
    if count := os.environ.get("KILL_IN_WRITE"):
        writes, fsync = itertools.count(1), os.fsync

        def fsync_or_kill(descriptor):
            if next(writes) == int(count):
                os.kill(int(os.environ.get("VICTIM", os.getpid())), signal.SIGKILL)
            fsync(descriptor)

        os.fsync = fsync_or_kill
