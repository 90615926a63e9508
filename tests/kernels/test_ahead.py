"""Compiling on other cores."""

import subprocess
import sys
from threading import Lock
from unittest import mock

import pytest

from bregdask._kernels import ahead, cache

COMPARED = """
import gc, numpy as np, bregdask as bd
from sklearn.datasets import load_digits
from bregdask._kernels import ahead, jit

def loaded():
    kernels = (each for each in gc.get_objects() if type(each) is jit._Kernel)
    return {(each.__name__, str(own)) for each in kernels for own in each.signatures}

x, y = load_digits(return_X_y=True)
bd.predict(bd.tune(bd.as_features(x[:900], y[:900])), x[900:999])
bd.nearest_neighbors(np.r_[x[:999] / 1e6, x[:9]] + 1, "manhattan")
bd.nearest_neighbors(np.r_[x[:999] / 1e6, x[:9]] + 1, "euclidean")
needed = loaded()
for kind in ahead.STEPS:
    ahead.compile_share(kind, 0, 1)
print(len(needed) > 20, loaded() - needed)
"""


@pytest.mark.slow
def test_the_steps_compile_only_what_jobs_call():
    assert subprocess.check_output([sys.executable, "-Pc", COMPARED], text=True) == "True set()\n"


@pytest.mark.parametrize(("cores", "processes"), [(1, 0), (2, 1), (64, 3)])
def test_processes_start_once_when_a_kernel_is_missing_and_end_with_the_job(cores, processes):
    with mock.patch.dict(ahead._begun, model=Lock()), mock.patch("subprocess.Popen") as start:
        with ahead.compiling_ahead("model", cores):
            assert not start.called
            for listener in 2 * cache.listeners:
                listener()
        assert start.call_count == start.return_value.kill.call_count == processes
    assert not cache.listeners
