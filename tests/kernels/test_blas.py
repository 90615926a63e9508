"""BLAS keeps its threads, however our tasks overlap each other and other users of threadpoolctl."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import permutations

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import bregdask as bd
from bregdask._kernels.blas import one_blas_thread

LIBRARIES = ThreadpoolController().select(threading_layer="pthreads").lib_controllers
THREADS = [3] * len(LIBRARIES)

pytestmark = pytest.mark.skipif(not LIBRARIES, reason="no BLAS whose threads are the process's")


def actual():
    """From OpenBLAS itself."""
    return [library._get_symbol("openblas_get_num_threads")() for library in LIBRARIES]


def set_threads(numbers):
    for library, number in zip(LIBRARIES, numbers, strict=True):
        library._get_symbol("openblas_set_num_threads")(number)


@pytest.fixture(autouse=True)
def three_threads():
    before = actual()
    set_threads(THREADS)
    yield
    set_threads(before)


def play(order, users):
    """Each user has a thread. It enters at its first turn, and leaves at its second."""
    with ExitStack() as pools:
        threads = {name: pools.enter_context(ThreadPoolExecutor(1)) for name in users}
        inside = {}
        for name in order:
            if name in inside:
                threads[name].submit(inside.pop(name).close).result()
            else:
                inside[name] = ExitStack()
                threads[name].submit(lambda: inside[name].enter_context(users[name]())).result()  # noqa: B023
            yield actual()


def test_the_limit_lasts_from_the_first_task_in_to_the_last_one_out():
    one = [1] * len(LIBRARIES)
    assert list(play("abab", dict.fromkeys("ab", one_blas_thread))) == [one, one, one, THREADS]


@pytest.mark.parametrize("theirs", [1, 2])
def test_another_limit_around_or_within_tasks_leaves_the_threads_as_they_were(theirs):
    other = partial(threadpool_limits, theirs, "blas")
    for order in sorted(set(permutations("aabbxx"))):
        # A limit that starts during a task saves the 1, and must end before that task does.
        start, end = (at for at, name in enumerate(order) if name == "x")
        during = {name for name in "ab" if order[:start].count(name) == 1}
        if during and not any(order[:end].count(name) < 2 for name in during):
            continue
        *_, last = play(order, {"a": one_blas_thread, "b": one_blas_thread, "x": other})
        assert last == THREADS, order


def test_a_call_leaves_the_threads_and_others_can_still_limit_them():
    x = np.random.default_rng(0).normal(size=(600, 40))
    for _ in range(5):
        assert bd.pairwise(x, block_rows=100).values.shape == (600, 600)
        assert actual() == THREADS
    with threadpool_limits(2, "blas"):
        assert actual() == [2] * len(LIBRARIES)
    assert actual() == THREADS


def test_a_task_has_one_thread_within_its_callers_limit():
    with threadpool_limits(2, "blas"):
        with one_blas_thread():
            assert actual() == [1] * len(LIBRARIES)
        assert actual() == [2] * len(LIBRARIES)
    assert actual() == THREADS


def test_a_failing_task_restores_the_threads():
    with pytest.raises(ZeroDivisionError), one_blas_thread():
        raise ZeroDivisionError
    assert actual() == THREADS


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_process_forked_during_a_task_gets_its_threads_back():
    script = """if True:
        import os, threadpoolctl
        from bregdask._kernels.blas import one_blas_thread
        library = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers[0]
        library._get_symbol("openblas_set_num_threads")(3)
        with one_blas_thread():
            if os.fork() == 0:
                os._exit(library._get_symbol("openblas_get_num_threads")())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert subprocess.check_output([sys.executable, "-Pc", script], timeout=120).strip() == b"3"
