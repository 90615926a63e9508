import errno
import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from runtime import hooks
from runtime.hooks import lease_on
from runtime.job_support import (
    ROWS,
)

import bregdask as bd
from bregdask import TransientError, open_result

EXPIRY_SECONDS = 120  # as the manual says


def write(out):
    """The quickest of the calls that take a lease."""
    bd.save(bd.as_features(ROWS), out, overwrite=True)
    assert open_result(out).sizes["sample"] == len(ROWS)


def leave_lease(out, *, host="elsewhere", pid=1, age=0):
    (file := out / "_work/claims/1").parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"token": "theirs", "host": host, "pid": pid}))
    os.utime(file, (time.time() - age,) * 2)


def test_a_second_run_is_told_of_the_first_and_may_follow_it(tmp_path):
    with lease_on(tmp_path) as first:
        with pytest.raises(TransientError, match=f"process {os.getpid()} on"):
            write(tmp_path)
        assert first.held()
    write(tmp_path)
    assert not (tmp_path / "_work").exists()


def test_a_lease_from_another_host_holds_until_it_expires(tmp_path):
    leave_lease(tmp_path, age=EXPIRY_SECONDS - 30)
    with pytest.raises(TransientError, match=r"on elsewhere.*lease expires in \d+ s"):
        write(tmp_path)
    leave_lease(tmp_path, age=EXPIRY_SECONDS + 1)
    write(tmp_path)


def test_a_dead_process_on_this_host_is_taken_over_at_once(tmp_path):
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        pass
    leave_lease(tmp_path, host=socket.gethostname(), pid=process.pid)
    write(tmp_path)


def test_a_lease_that_this_process_could_not_release_does_not_block_its_retry(tmp_path):
    leave_lease(tmp_path, host=socket.gethostname(), pid=os.getpid())
    write(tmp_path)


def test_one_of_many_takes_over(tmp_path):
    leave_lease(tmp_path, age=EXPIRY_SECONDS + 1)
    together = threading.Barrier(8)

    def attempt(_):
        together.wait()
        try:
            with lease_on(tmp_path):
                together.wait()
                return True
        except TransientError:
            together.wait()
            return False

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(attempt, range(8))) == 1


def test_a_run_that_was_taken_over_knows_it_and_leaves_the_new_lease_alone(tmp_path):
    stalled = lease_on(tmp_path).__enter__()
    os.utime(stalled.file, (0, 0))
    with lease_on(tmp_path) as successor:
        with pytest.raises(TransientError, match="lost its lease"):
            stalled.confirm()
        stalled.__exit__()
        assert successor.held()


def test_the_heartbeat_renews_the_lease(tmp_path, monkeypatch):
    hooks.replace(monkeypatch, heartbeat_seconds=0.01)
    with lease_on(tmp_path) as held:
        os.utime(held.file, (0, 0))
        deadline = time.monotonic() + 30
        while os.stat(held.file).st_mtime == 0 and time.monotonic() < deadline:
            time.sleep(0.01)
        with pytest.raises(TransientError, match="Another run"):
            write(tmp_path)


def test_a_process_id_that_was_given_out_again_is_not_taken_for_the_holder(tmp_path, monkeypatch):
    """As after a reboot: the lease is recent and such a process exists, but nothing renews it."""
    hooks.replace(monkeypatch, heartbeat_seconds=0.05)
    leave_lease(tmp_path, host=socket.gethostname(), pid=1, age=EXPIRY_SECONDS - 0.2)
    assert not lease_on(tmp_path).holder_is_alive()
    with lease_on(tmp_path):
        assert lease_on(tmp_path).holder_is_alive()


@pytest.mark.parametrize(
    ("rival", "said"), [(True, "Another run .* on elsewhere"), (False, "conditional writes")]
)
def test_a_lost_race_is_transient_however_the_store_reports_it(tmp_path, monkeypatch, rival, said):
    memory, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    opened = type(memory).open

    def losing(filesystem, path, mode="rb", **options):
        if mode != "xb":
            return opened(filesystem, path, mode, **options)
        if rival:
            memory.pipe(path, json.dumps({"token": "t", "host": "elsewhere", "pid": 1}).encode())
        raise OSError(errno.EINVAL, "as s3fs reports SeaweedFS's answer")

    monkeypatch.setattr(type(memory), "open", losing)
    with pytest.raises(TransientError, match=said):
        write(folder)
