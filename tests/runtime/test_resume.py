"""A client that dies or is stopped, a full disk, a damaged checkpoint: the rerun loses nothing."""

import builtins
import errno
import io
import itertools
import os
import signal

import pytest
from runtime.job_support import (
    AtStage,
    assert_same_arrays,
    interrupt,
    knn_job,
    paused_client,
    run,
)

from bregdask import InputError, TransientError, open_result

pytestmark = pytest.mark.slow


def assert_unfinished(out):
    with pytest.raises(InputError, match=r"unfinished|not a bregdask store"):
        open_result(out)


def stop_after(keeps, count, job):
    keeps.actions[count] = interrupt
    with pytest.raises(KeyboardInterrupt):
        run(job)


@pytest.mark.parametrize(
    ("step", "count"),
    [
        ("ingest", 1),
        ("save_checkpoint", 3),
        ("sync_file", 35),
        ("write_result", 1),
        ("move_array", 2),
    ],
)
def test_a_killed_client_is_resumed(job, out, undisturbed, keeps, step, count):
    expected, all_keeps = undisturbed
    with paused_client(job, step, count) as client:
        client.kill()
        client.wait()
    assert_unfinished(out)

    assert run(job).state == "finished"
    assert client.kept + keeps == all_keeps
    assert_same_arrays(out, expected)
    assert not (out / "_work").exists()


def test_a_client_killed_after_finishing_leaves_only_tidying(job, out, undisturbed):
    with paused_client(job, "write_root", 3) as client:
        client.kill()
        client.wait()
    assert list(out.glob("_work/job-*"))

    assert run(job).state == "up to date"
    assert_same_arrays(out, undisturbed[0])
    assert not (out / "_work").exists()


def test_ctrl_c_releases_the_lease_and_keeps_the_checkpoints(job, out, undisturbed, keeps):
    expected, all_keeps = undisturbed
    with paused_client(job, "save_checkpoint", 3) as client:
        client.send_signal(signal.SIGINT)
        assert client.wait() == 130
        assert client.stderr.read().splitlines()[1:] == [  # after the line on what was read
            "Interrupted. Run the same command again to resume."
        ]
    assert not (out / "_work" / "claims").exists()

    run(job)
    assert client.kept + keeps == all_keeps
    assert_same_arrays(out, expected)


def test_a_second_run_is_refused_and_the_first_is_unharmed(job, out, undisturbed):
    with paused_client(job, "save_checkpoint", 2) as client:
        for second in (job, job.but(k=1, overwrite=True)):
            with pytest.raises(TransientError, match=f"Another run .process {client.pid} on"):
                run(second)
        client.stdin.close()
        assert client.wait() == 0
    assert_same_arrays(out, undisturbed[0])


def test_a_stalled_run_that_was_taken_over_may_not_commit(job, out):
    other = job.but(k=1, overwrite=True)
    with paused_client(job, "write_result", 1) as client:
        client.send_signal(signal.SIGSTOP)
        os.utime(out / "_work" / "claims" / "1", (0, 0))
        run(other)
        client.send_signal(signal.SIGCONT)
        client.stdin.close()
        assert client.wait() == 1
        assert "lost its lease" in client.stderr.read()
    assert open_result(out).load().sizes["rank"] == 1


class Disk:
    """Lets `room` files under a folder be opened for writing, and then is full."""

    def __init__(self, patch, folder, room):
        self.writes, real_open = itertools.count(), io.open

        def checked_open(file, mode="r", *args, **kwargs):
            opened = real_open(file, mode, *args, **kwargs)
            writing = str(file).startswith(str(folder)) and set(mode) & set("wx")
            if writing and next(self.writes) >= room:
                opened.close()  # As on a real disk, the empty file is made and the write fails.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return opened

        patch.setattr(builtins, "open", checked_open)
        patch.setattr(io, "open", checked_open)


@pytest.fixture(scope="module")
def writes(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("counted")
    with pytest.MonkeyPatch.context() as patch:
        disk = Disk(patch, folder, room=10**9)
        run(knn_job(source, folder / "R.zarr"))
    return next(disk.writes)


@pytest.mark.parametrize("share", [0, 0.01, 0.08, 0.3, 0.55, 0.9, 0.999])
@pytest.mark.sweep
def test_a_full_disk_is_named_and_resumed(job, out, undisturbed, keeps, writes, share):
    expected, all_keeps = undisturbed
    with pytest.MonkeyPatch.context() as patch:
        Disk(patch, out, room=int(writes * share))
        with pytest.raises(TransientError, match="no room left"):
            run(job)
    assert_unfinished(out)

    run(job)
    assert keeps == all_keeps
    assert_same_arrays(out, expected)
    assert not (out / "_work").exists()


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 70)])
def test_damaged_checkpoints_are_made_again(job, out, undisturbed, keeps, caplog, harm):
    stop_after(keeps, 3, job)
    for block in out.glob("_work/job-*/checkpoints-*/*/1"):
        harm(block)

    run(job)
    assert "missing or damaged, and is made again" in caplog.text
    assert_same_arrays(out, undisturbed[0])


def test_ingested_features_are_reused_unless_they_are_damaged(job, out, undisturbed, keeps):
    stop_after(keeps, 1, job)
    keeps.actions[2] = interrupt
    reads = []
    with pytest.raises(KeyboardInterrupt):
        run(job, AtStage("read", lambda: reads.append("first")))
    next(out.glob("_work/job-*/source/features/c/0/0")).unlink()

    run(job, AtStage("read", lambda: reads.append("second")))
    assert reads == ["second"]
    assert_same_arrays(out, undisturbed[0])


def test_a_run_may_be_resumed_with_another_block_size(job, out, undisturbed, keeps):
    stop_after(keeps, 3, job)
    run(job.but(block_rows=100))
    assert_same_arrays(out, undisturbed[0])
