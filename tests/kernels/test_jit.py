"""The private parts of Numba that `jit.py` relies on, and the cache that it builds on them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bregdask
from bregdask._kernels import jit

pytestmark = pytest.mark.slow

MOVED = "Numba has changed a private part that bregdask/_kernels/jit.py relies on"


@pytest.mark.parametrize(
    "name",
    [
        "alloca_once_value",
        "for_range",
        "get_or_insert_function",
        "intp_t",
        "raw_memmove",
        "true_bit",
        "unpack_tuple",
        "voidptr_t",
    ],
)
def test_numba_still_has_the_helpers_that_emit_code(name):
    assert hasattr(jit.cgutils, name), MOVED


def test_numba_still_names_the_features_of_the_cpu():
    assert jit.cpu_features() & {"sse2", "avx2", "neon"}, MOVED


def test_a_cached_kernel_is_compiled_again_when_one_that_it_calls_is_edited(tmp_path):
    kernels = tmp_path / "bregdask" / "_kernels"
    kernels.mkdir(parents=True)
    for package in (kernels, kernels.parent):
        (package / "__init__.py").touch()
    shutil.copy(Path(bregdask.__file__).parent / "_kernels" / "jit.py", kernels)
    head = "from bregdask._kernels.jit import kernel\n"
    (kernels / "outer.py").write_text(
        f"{head}from bregdask._kernels.inner import inner\n@kernel\ndef outer(): return inner()\n"
    )
    script = "from bregdask._kernels.outer import outer as f; print(f(), len(f.stats.cache_hits))"

    def answer_and_hits(value):
        (kernels / "inner.py").write_text(f"{head}@kernel\ndef inner(): return {value}\n")
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [answer_and_hits(value) for value in (1, 1, 2)] == [
        ["1", "0"],
        ["1", "1"],
        ["2", "0"],
    ], MOVED
