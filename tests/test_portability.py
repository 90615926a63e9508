"""The package imports, and plans a job, without x86 and without what only Linux has."""

import subprocess
import sys

import pytest

# The dependencies are imported first, since they did find Linux, and may go on using it.
SCRIPT = """
import importlib, os, pkgutil, sys
import distributed, numba, psutil, xarray, zarr
from bregdask._kernels import jit

def hide_linux(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc", "/sys")):
        if not sys._getframe(1).f_globals["__name__"].startswith(("psutil", "threadpoolctl")):
            raise FileNotFoundError(arguments[0])

sys.addaudithook(hide_linux)
for name in dir(os):
    if name.startswith(("sched_", "posix_fa", "memfd", "pidfd")):
        delattr(os, name)
jit.target = lambda: jit.Target("aarch64-unknown-freebsd", "generic", "")

import bregdask
for module in pkgutil.walk_packages(bregdask.__path__, "bregdask."):
    importlib.import_module(module.name)
import bregdask_flows._cli

from bregdask._kernels.metrics import Euclidean
from bregdask._kernels.screens.choice import choose
from bregdask._neighbors.costs import pair_cycles
from bregdask._neighbors.plan import plan_search
from bregdask._tasks.resources import Resources

shape = dict(reference=10**6, queries=None, width=128, k=10, symmetric=True, block_rows=None)
assert plan_search(resources=Resources.current(), **shape).tasks and pair_cycles(Euclidean(), 128)
print(choose(128)[0].name)
"""


@pytest.mark.slow
def test_every_module_imports_and_a_search_is_planned_on_another_system():
    output = subprocess.check_output([sys.executable, "-Pc", SCRIPT], text=True)
    assert output.split() == ["neon-float32"]
