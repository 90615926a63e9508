"""The `bregdask` command, run in this process. Tests get it as the fixture `cli`."""

import io
import shlex
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import distribution
from typing import NamedTuple

import pytest

[SCRIPT] = distribution("bregdask").entry_points.select(group="console_scripts")


class Result(NamedTuple):
    code: int
    out: str
    err: str


def cli(*words, code=None):
    """One string is split as a shell would split it. With `code`, any other exit status fails."""
    words = shlex.split(words[0]) if len(words) == 1 else list(map(str, words))
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stopped:
        SCRIPT.load()(words)
    assert code in (None, stopped.value.code), err.getvalue()
    return Result(stopped.value.code, out.getvalue(), err.getvalue())
