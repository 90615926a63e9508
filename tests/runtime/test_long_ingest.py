"""Reading much: resuming, many files, long text and the limit on rows."""

import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from runtime import hooks
from runtime.job_support import (
    ROWS,
    Job,
    Monitor,
    knn_job,
    run,
)

import bregdask as bd

COUNT = 60
TABLE = pd.DataFrame(ROWS[:COUNT, :2], columns=["a", "b"]).assign(
    name=[f"row {n}" for n in range(COUNT)],
    note=[f"two\nlines, {n}" if n % 9 == 5 else "" for n in range(COUNT)],
    soil=[f"soil {n // 11}" for n in range(COUNT)],
    kind=["oak", "ash", "elm"] * (COUNT // 3),
)
TABLE.loc[::7, "a"] = np.nan
PLAIN = {"id": "name", "label": "kind", "keep": ["note", "soil"], "invalid": "skip"}
ENCODED = PLAIN | {"keep": ["note"], "categorical": ["soil"], "missing": "median"}


class Reads(list):
    """The rows of each batch that was taken in. The run is interrupted at batch `stop`."""

    stop = None


@pytest.fixture
def reads(monkeypatch):
    hooks.replace(monkeypatch, batch_bytes=7 * 8 * 2, text_block_bytes=400, chunk_rows=16)
    hooks.replace(monkeypatch, seconds_between_saves=0)
    seen = Reads()

    def counted(ingestion, source, batch):  # It has written more than its checkpoint knows of.
        if len(seen) == seen.stop:
            seen.stop = None
            raise KeyboardInterrupt
        seen.append(len(batch.values))

    hooks.after(monkeypatch, "ingest_batch", counted)
    return seen


def interrupted(job, reads, stop):
    reads.clear()
    reads.stop = stop
    with pytest.raises(KeyboardInterrupt):
        run(job)


def two_files(folder, form):
    for number, part in enumerate((TABLE[:35], TABLE[35:])):
        path = folder / f"{number}.{form}"
        if form == "npz":
            scipy.sparse.save_npz(path, scipy.sparse.csr_array(part[["a", "b"]].fillna(0)))
        else:
            getattr(part, f"to_{form}")(path, index=False)
    return [f"{folder}/*.{form}"]


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("csv", PLAIN),
        ("csv", ENCODED | {"classes": ["oak", "ash"]}),
        ("parquet", PLAIN),
        ("npz", {}),
    ],
)
def test_it_resumes_where_it_was(tmp_path, out, reads, form, options):
    job = Job("ingest", sources=two_files(tmp_path, form), out=str(out), **options)
    clean = bd.open_result(run(job).url).load()
    assert len(reads) >= 2
    for stop in range(1, len(reads), 3):
        shutil.rmtree(out)
        interrupted(job, reads, stop)
        found = bd.open_result(run(job).url).load()
        assert sum(reads) == COUNT
        np.testing.assert_array_equal(found["features"].values, clean["features"].values)
        xr.testing.assert_equal(found.drop_vars("features"), clean.drop_vars("features"))
        assert found.files == clean.files


@pytest.mark.parametrize("harm", ["chunk", "checkpoint", "source"])
def test_it_starts_again_where_it_cannot_be_sure(tmp_path, out, reads, harm):
    np.save(source := tmp_path / "x.npy", rows := ROWS[:COUNT, :2])
    interrupted(job := Job("ingest", sources=[str(source)], out=str(out)), reads, 5)
    if harm == "source":
        np.save(source, rows)  # It may have held other rows while it was read.
    else:
        (file,) = out.glob("_work/*/*/features/c/1/0" if harm == "chunk" else "_work/*/source.npz")
        file.write_bytes(file.read_bytes()[:-9])
    np.testing.assert_array_equal(bd.open_result(run(job).url)["features"], rows)
    assert sum(reads) == 5 * 7 + COUNT


def test_so_does_the_reading_before_a_search(tmp_path, out, reads):
    np.save(source := tmp_path / "x.npy", rows := ROWS[:COUNT, :2])
    interrupted(job := knn_job(source, out), reads, 5)
    found = bd.open_result(run(job).url)
    assert sum(reads) == COUNT
    np.testing.assert_array_equal(found["score"], bd.nearest_neighbors(rows, "euclidean", 3).score)


def test_many_files_report_progress_while_they_are_opened_and_read(tmp_path, out):
    for number in range(20):
        (tmp_path / f"{number}.csv").write_text("a,b\n1,2\n3,5\n")
    shares, monitor = [], Monitor()
    monitor.progress = lambda done, total: shares.append(done / total)
    run(Job("ingest", sources=[f"{tmp_path}/*.csv"], out=str(out)), monitor)
    np.testing.assert_allclose(shares, np.arange(1, 41) / 40, atol=0.001)


def test_long_text_has_short_chunks(tmp_path, out, monkeypatch):
    hooks.replace(monkeypatch, chunk_bytes=10_000, ingest_chunk_bytes=10_000)
    ids = [f"{n:1000}" for n in range(COUNT)]
    TABLE[["b"]].assign(name=ids).to_parquet(source := tmp_path / "x.parquet")
    for result in (
        bd.read_features(source, id="name"),
        bd.open_result(run(knn_job(source, out, id="name")).url),
    ):
        assert result["sample"].values.tolist() == ids
        assert result.sel(sample=ids[-1])["sample"].long_name
        assert result["sample"].encoding["chunks"][0] < 20


def test_too_many_rows_are_refused_before_any_is_read(tmp_path, out, monkeypatch):
    # The file is sparse, and takes no room.
    np.lib.format.open_memmap(source := tmp_path / "x.npy", "w+", np.float32, (2**31, 4))
    hooks.replace(monkeypatch, hash_files=None)
    for start in (lambda: run(knn_job(source, out)), lambda: bd.read_features(source)):
        with pytest.raises(
            bd.InputError, match="2,147,483,648 rows, and the limit is 2,147,483,646"
        ):
            start()
    assert not out.exists()


def test_rows_that_could_not_be_counted_are_refused_on_the_way(source, tmp_path, monkeypatch):
    hooks.replace(monkeypatch, max_rows=100)
    (labels := tmp_path / "y.txt").write_text("a\nb\nb\n" * 80)
    assert bd.read_features(source, labels=labels, classes="a").sizes["sample"] == 80
    with pytest.raises(bd.InputError, match="160 rows, and the limit is 100"):
        bd.read_features(source, labels=labels, classes="b")
