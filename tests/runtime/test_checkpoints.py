import errno
import weakref
from pathlib import Path
from uuid import uuid4

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from runtime import hooks
from runtime.hooks import DamagedBlockError, checkpoints_at, read_block, write_block

from bregdask import TransientError

NUMERIC = st.one_of(hnp.integer_dtypes(), hnp.floating_dtypes(), hnp.boolean_dtypes())
ARRAYS = hnp.arrays(NUMERIC, hnp.array_shapes(min_dims=0, min_side=0))


def counting(count):
    return [dask.delayed(dict)(x=np.arange(size)) for size in range(count)]


def sizes(handles):
    return [len(read()["x"]) for read in handles]


@given(st.dictionaries(st.text(max_size=5), ARRAYS | ARRAYS.map(np.transpose), max_size=4))
def test_a_block_comes_back_bit_for_bit_aligned_and_writable(tmp_path, block):
    write_block(block, f"{tmp_path}/block")
    found = read_block(f"{tmp_path}/block")
    assert list(found) == list(block)
    for name, array in block.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape)
        assert found[name].tobytes() == array.tobytes()
        assert found[name].flags.writeable
        assert array.size == 0 or found[name].ctypes.data % 64 == 0


def test_any_changed_or_lost_byte_is_noticed(tmp_path):
    file = tmp_path / "block"
    write_block({"x": np.arange(5.0)}, str(file))
    sound = file.read_bytes()
    for at in range(len(sound)):
        for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]):
            file.write_bytes(damaged)
            with pytest.raises(DamagedBlockError):
                read_block(str(file))


@pytest.mark.parametrize("sections", [3, 2000])  # whose layout is short, or long
def test_some_arrays_are_read_and_checked_without_the_others(tmp_path, monkeypatch, sections):
    block = {f"{n}:{name}": np.full(5000 // sections, n) for n in range(sections) for name in "xy"}
    write_block(block | {"large": np.zeros(10**6)}, url := f"{tmp_path}/block")
    read = []
    hooks.wrap(monkeypatch, "fetch_block", lambda real, *a: read.append(real(*a)) or read[-1])
    found = read_block(url, "2:")
    assert {name: set(array) for name, array in found.items()} == {"2:x": {2}, "2:y": {2}}
    assert sum(map(len, read)) < 400_000
    assert read_block(url, "none") == {}

    content = Path(url).read_bytes()
    Path(url).write_bytes(content.replace(np.full(2, 2).tobytes(), np.full(2, 9).tobytes(), 1))
    with pytest.raises(DamagedBlockError):
        read_block(url, "2:")
    assert set(read_block(url, "1:")["1:x"]) == {1}


def test_blocks_of_an_object_store_are_fetched_once_while_they_are_kept(monkeypatch):
    first, second, third = urls = [f"memory://{uuid4()}" for _ in range(3)]
    for number, url in enumerate(urls):
        write_block({"x": np.full(9, number)}, url)
    fetched = []
    hooks.after(monkeypatch, "fetch_block", fetched.append)
    hooks.replace(monkeypatch, most_copies=2)
    for url in (first, second, first, third, first, second):
        block = read_block(url)
        assert set(block["x"]) == {urls.index(url)}
        assert block["x"].ctypes.data % 64 == 0
        block["x"][:] = -1  # which the copy must not see
    assert fetched == [first, second, third, second]


def test_a_later_run_finds_what_was_kept_and_remembered(tmp_path):
    first = checkpoints_at(tmp_path)
    first.save("old", counting(2))
    first.save("new", counting(3))
    first.discard("old")
    first.put("plan", {"rows": 7})

    later = checkpoints_at(tmp_path)
    assert later.names() == {"new"}
    assert later.load("old") is None
    assert sizes(later.load("new")) == [0, 1, 2]
    assert (later.get("plan"), later.get("other")) == ({"rows": 7}, None)
    assert not list(tmp_path.glob("old*"))


def test_a_keep_that_fails_counts_for_nothing_and_is_cleared_away(tmp_path):
    with pytest.raises(ZeroDivisionError):
        checkpoints_at(tmp_path).save("state", [*counting(2), dask.delayed(divmod)(1, 0)])
    assert checkpoints_at(tmp_path).names() == set()
    assert not list(tmp_path.iterdir())


def test_a_run_without_its_lease_changes_nothing(tmp_path):
    def lost():
        raise TransientError("lost")

    checkpoints_at(tmp_path).save("state-0", counting(2))
    late = checkpoints_at(tmp_path, lost)
    with pytest.raises(TransientError):
        late.save("state-1", counting(2))
    with pytest.raises(TransientError):
        late.discard("state-0")
    assert checkpoints_at(tmp_path).names() == {"state-0"}
    assert sizes(checkpoints_at(tmp_path).load("state-0")) == [0, 1]


def test_a_damaged_index_means_starting_again(tmp_path):
    checkpoints_at(tmp_path).save("state", counting(2))
    (tmp_path / "index.json").write_text('{"kept": {"sta')
    assert checkpoints_at(tmp_path).names() == set()


def test_a_checkpoint_that_only_a_worker_misses_is_kept(tmp_path):
    checkpoints = checkpoints_at(tmp_path)
    checkpoints.save("state", counting(1))

    def work():
        raise DamagedBlockError(str(next(tmp_path.glob("state.*/0"))))

    with pytest.raises(TransientError, match="every worker sees"):
        checkpoints.with_repair(work)
    assert checkpoints.names() == {"state"}


def test_storage_that_keeps_damaging_a_checkpoint_ends_the_run(tmp_path):
    checkpoints = checkpoints_at(tmp_path)

    def work():
        handles = checkpoints.save("state", counting(1))
        next(tmp_path.glob("state.*/0")).unlink()
        return sizes(handles)

    with pytest.raises(TransientError, match="twice"):
        checkpoints.with_repair(work)


@pytest.mark.parametrize(("code", "tries"), [(errno.EIO, 3), (errno.ENOSPC, 1), (errno.EACCES, 1)])
def test_only_faults_that_may_soon_pass_are_retried(monkeypatch, code, tries):
    hooks.replace(monkeypatch, retry_pauses=(0, 0))
    calls = []

    def fail():
        calls.append(1)
        raise OSError(code, "fault")

    with pytest.raises(OSError, match="fault"):
        hooks.retried(fail)()
    assert len(calls) == tries


MADE = []


def make_block():
    """A block that says how many were alive when it was made."""
    array = np.zeros(1)
    MADE.append(weakref.ref(array))
    array[0] = sum(made() is not None for made in MADE)
    return {"alive": array}


def test_keeping_holds_one_block_a_thread(tmp_path):
    with hooks.own_threads(tmp_path):
        handles = checkpoints_at(tmp_path).save(
            "x", [dask.delayed(make_block)() for _ in range(40)]
        )
        peak = max(read()["alive"][0] for read in handles)
    assert len(MADE) == 40
    assert peak <= dask.system.CPU_COUNT
