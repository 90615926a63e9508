"""Tests that need the emulator. Only `make test-arm` collects them."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from arm.hard_inputs import CASES, answer

from bregdask._kernels.screens import choice

KERNELS = ["neon-i8mm", "neon-dotprod", "neon-float32", "blas"]


@pytest.fixture(scope="module")
def x86():
    return pickle.loads(Path(os.environ["X86_ANSWERS"]).read_bytes())


def test_the_emulated_cpu_has_every_arm_kernel():
    """The tests of a kernel that it lacked would be skipped."""
    assert choice.available() == KERNELS


@pytest.mark.parametrize(("cpu", "kernels"), [("neoverse-n1", 3), ("cortex-a72", 2)])
def test_an_older_cpu_is_offered_only_the_kernels_that_it_runs(cpu, kernels):
    script = "from bregdask._kernels.screens.choice import available; print(*available())"
    command, environment = [os.environ["ARM_PYTHON"], "-c", script], os.environ | {"QEMU_CPU": cpu}
    assert (
        subprocess.check_output(command, env=environment, text=True).split() == KERNELS[-kernels:]
    )


@pytest.mark.parametrize(("shape", "measure"), CASES)
@pytest.mark.parametrize("kernel", KERNELS[:3], indirect=True)
def test_neighbours_ties_and_separations_are_those_of_x86(x86, kernel, shape, measure):
    x, expected = x86[shape, measure]
    np.testing.assert_equal(answer(x, measure), expected)


@pytest.mark.parametrize(
    ("shape", "measure"), [case for case in CASES if case[1] in ("euclidean", "manhattan")]
)
def test_a_search_by_cells_gives_those_of_x86_too(x86, shape, measure):
    x, expected = x86[shape, measure]
    np.testing.assert_equal(answer(x, measure, cells=True), expected)
