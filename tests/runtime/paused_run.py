"""Run a knn job, and pause it after the nth call of a step. Prints the checkpoints made so far."""

import itertools
import json
import os
import signal
import sys

from bregdask._api import KnnJob
from bregdask._runtime import work
from bregdask._runtime.output import Output
from bregdask._runtime.output.checkpoints import StoredCheckpoints
from bregdask._runtime.runner import run
from bregdask._store import paths, store

STEPS = {
    "ingest": (work, "ingest"),
    "save": (StoredCheckpoints, "save"),
    "sync a file": (os, "fsync"),
    "write the result": (store, "write_dataset"),
    "move an array": (paths, "rename_or_copy"),
    "write the root": (Output, "_write_root"),
}

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
job, step, count = sys.argv[1:]
kept, calls = [], itertools.count(1)


def after(owner, name, act):
    original = getattr(owner, name)

    def wrapped(*args, **kwargs):
        result = original(*args, **kwargs)
        act(*args)
        return result

    setattr(owner, name, wrapped)


def pause(*_):
    if next(calls) == int(count):
        print(json.dumps(kept), flush=True)
        sys.stdin.readline()


after(StoredCheckpoints, "save", lambda checkpoints, name, blocks: kept.append(name))
after(*STEPS[step], pause)
try:
    run(KnnJob.model_validate_json(job))
except KeyboardInterrupt:
    sys.exit(130)
