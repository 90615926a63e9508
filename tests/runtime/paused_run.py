"""Run a command, and pause it after the nth call of a step. Prints the checkpoints made so far."""

import itertools
import json
import signal
import sys

import pytest
from command_line import SCRIPT
from runtime import hooks

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
step, count, *words = sys.argv[1:]
kept, calls, patch = [], itertools.count(1), pytest.MonkeyPatch()


def pause(*_):
    if next(calls) == int(count):
        print(json.dumps(kept), flush=True)
        sys.stdin.readline()


hooks.after(patch, "save_checkpoint", lambda checkpoints, name, blocks: kept.append(name))
hooks.after(patch, step, pause)
SCRIPT.load()(words)
