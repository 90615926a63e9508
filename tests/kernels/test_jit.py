"""The private parts of Numba that `jit.py` relies on, and the cache that it builds on them."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import bregdask
from bregdask._kernels import cache, jit, ranks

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
    assert jit.on_arm() or jit.cpu_features() & {"sse2", "avx2"}, MOVED


# Root may write anywhere, so the read-only file system is played by an audit hook.
READ_ONLY = """
import os, sys
def refuse(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        if not str(arguments[0]).startswith(os.environ["WRITABLE"]):
            raise OSError(30, "Read-only file system")
sys.addaudithook(refuse)
"""
SCRIPT = """
import logging; logging.basicConfig(level="INFO")
from bregdask._kernels.outer import outer as f; print(f(), len(f.stats.cache_hits))
"""


@pytest.fixture
def answer_and_hits(tmp_path):
    """Runs, in a new process, a kernel that calls another which returns the given value."""
    kernels = tmp_path / "bregdask" / "_kernels"
    kernels.mkdir(parents=True)
    for package in (kernels, kernels.parent):
        (package / "__init__.py").touch()
    for name in ("jit.py", "cache.py"):
        shutil.copy(Path(bregdask.__file__).parent / "_kernels" / name, kernels)
    head = "from bregdask._kernels.jit import kernel\n"
    (kernels / "outer.py").write_text(
        f"{head}from bregdask._kernels.inner import inner\n@kernel\ndef outer(): return inner()\n"
    )

    def run(value, writable="", first=""):
        (kernels / "inner.py").write_text(f"{head}@kernel\ndef inner(): return {value}\n")
        command = [sys.executable, "-B", "-c", READ_ONLY + first + SCRIPT]
        folders = {"WRITABLE": str(tmp_path / writable), "XDG_CACHE_HOME": str(tmp_path / "home")}
        environment = os.environ | folders | {"NUMBA_CACHE_DIR": ""}
        printed = subprocess.check_output(command, cwd=tmp_path, env=environment)
        return tuple(map(int, printed.split()))

    return run


def test_a_cached_kernel_is_compiled_again_when_one_that_it_calls_is_edited(answer_and_hits):
    assert [answer_and_hits(value) for value in (1, 1, 2)] == [(1, 0), (1, 1), (2, 0)], MOVED


def test_a_read_only_install_compiles_in_memory_or_uses_the_kernels_that_it_holds(answer_and_hits):
    assert answer_and_hits(1, writable="nothing") == (1, 0)
    assert answer_and_hits(1) == (1, 0)
    assert answer_and_hits(1, writable="nothing") == (1, 1), MOVED
    assert answer_and_hits(1, writable="home") == (1, 1), MOVED


def test_compiling_is_announced_once_and_a_cached_kernel_is_not(answer_and_hits, capfd):
    for lines in (1, 0):
        answer_and_hits(1)
        assert capfd.readouterr().err.count("Compiling code") == lines


def test_a_run_that_dies_while_it_saves_leaves_no_kernel_of_older_sources(answer_and_hits):
    dying = "from numba.core import caching; caching.IndexDataCacheFile._save_data = lambda *_: 0\n"
    assert answer_and_hits(1) == (1, 0)
    assert answer_and_hits(2, first=dying) == (2, 0)
    assert answer_and_hits(2) == (2, 0), MOVED


def test_a_kernel_is_sent_by_name_and_a_constant_gives_it_no_version_of_its_own():
    assert pickle.loads(pickle.dumps(ranks.mid_ranks)) is ranks.mid_ranks
    assert b"numba" not in pickle.dumps(ranks.mid_ranks)
    with mock.patch.multiple(cache.Cache, _load=lambda *_: None, save_overload=lambda *_: None):
        inner = jit.helper(lambda x: 2 * x)
        assert jit.kernel(lambda: inner(1) + inner(2))() == 6
    assert len(inner.signatures) == 1, MOVED
