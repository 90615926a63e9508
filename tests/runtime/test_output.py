"""What happens to whatever is at --out."""

import json
import shutil
import warnings
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from pydantic import ValidationError
from runtime import hooks
from runtime.job_support import (
    ROWS,
    AtStage,
    Job,
    Monitor,
    assert_same_arrays,
    files_of,
    interrupt,
    knn_job,
    run,
    run_dated,
)

import bregdask as bd
from bregdask import InputError, open_result


@pytest.fixture
def finished(undisturbed, out):
    shutil.copytree(undisturbed[0], out)
    return files_of(out)


@pytest.fixture
def spoiled(tmp_path):
    """A source that is refused only once the work has begun."""
    np.save(tmp_path / "spoiled.npy", np.vstack([ROWS, np.full(5, np.nan)]))
    return tmp_path / "spoiled.npy"


def stop_at(stage, job):
    with pytest.raises(KeyboardInterrupt):
        run(job, AtStage(stage, interrupt))


def test_a_finished_store_says_how_it_was_made(job, out):
    hooks.run_as_flow(job, Monitor(), flow_run_id="a-flow-run")
    with warnings.catch_warnings(action="error"):
        attrs = xr.open_zarr(out).attrs
    assert attrs["parameters"].items() >= hooks.declared(job).model_dump().items()
    assert attrs["flow_run_id"] == "a-flow-run"
    assert attrs["versions"]["bregdask"] == bd.__version__
    assert {"read the source", "write the result"} <= set(attrs["timings"])
    assert datetime.fromisoformat(attrs["started"]) < datetime.fromisoformat(attrs["created"])
    assert len(attrs["fingerprint"]) >= 32


def test_the_same_job_is_up_to_date_wherever_its_data_lies(source, out, finished, tmp_path):
    moved = shutil.copy(source, tmp_path / "moved.npy")
    job = knn_job(moved, out, block_rows=7)
    assert run(job).state == "up to date"
    assert hooks.unchanged(job, out)
    assert files_of(out) == finished


def test_an_option_that_a_store_lacks_is_not_taken_for_the_default(job, out, finished):
    root = json.loads((out / "zarr.json").read_text())
    del root["attributes"]["parameters"]["scale"]
    (out / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="scale was None"):
        run(job)


@pytest.mark.parametrize("state", ["finished", "unfinished"])
def test_another_job_or_changed_data_is_refused(job, source, out, undisturbed, tmp_path, state):
    if state == "finished":
        shutil.copytree(undisturbed[0], out)
    else:
        stop_at("read", job)
    before = files_of(out)
    assert hooks.unchanged(job, out)
    np.save(tmp_path / "changed.npy", np.nextafter(ROWS, 9))
    for other, message in [
        (knn_job(source, out, k=2), "k was 3 and is now 2"),
        (knn_job(source, out, queries=str(source)), "changed"),
        (knn_job(tmp_path / "changed.npy", out), "changed"),
        (Job("ingest", sources=job.options["sources"], out=job.out), "kind knn"),
    ]:
        with pytest.raises(InputError, match=f"{message}.*--overwrite"):
            run(other)
        assert not hooks.unchanged(other, out)
        assert files_of(out) == before


@pytest.mark.parametrize("name", ["", "notes.txt", "zarr.json", "_work/notes.txt"])
def test_what_is_not_ours_is_never_replaced(source, out, name):
    (out / name).parent.mkdir(exist_ok=True, parents=True)
    (out / name).write_text('{"attributes": {}}')
    before = files_of(out.parent)
    with pytest.raises(InputError, match="not a bregdask store"):
        run(knn_job(source, out, overwrite=True))
    assert files_of(out.parent) == before


def test_a_folder_that_cannot_be_made_is_bad_input(source, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="cannot use its storage"):
        run(knn_job(source, tmp_path / "link" / "R.zarr"))


def test_an_input_is_never_replaced_or_written_into(source, out):
    run(Job("ingest", sources=[str(source)], out=str(out)))
    out.with_name("link").symlink_to(out)
    for target in (out, out.with_name("link"), out / "inner.zarr"):
        with pytest.raises(InputError, match="Choose another"):
            run(knn_job(out, target, overwrite=True))


def test_overwriting_keeps_the_old_result_until_the_new_is_whole(job, out, finished, undisturbed):
    (out / "report.html").write_text("mine")
    other = Job("ingest", sources=job.options["sources"], out=job.out, overwrite=True)
    stop_at("finish", other)
    assert_same_arrays(out, undisturbed[0])

    run(other, AtStage("read", pytest.fail))
    np.testing.assert_array_equal(open_result(out)["features"], ROWS)
    assert not (out / "neighbor").exists()
    assert (out / "report.html").read_text() == "mine"


@pytest.mark.parametrize("before", ["nothing", "an empty folder", "a result", "unfinished work"])
def test_bad_input_leaves_things_as_they_were(job, out, spoiled, undisturbed, before):
    if before == "an empty folder":
        out.mkdir()
    elif before == "a result":
        shutil.copytree(undisturbed[0], out)
    elif before == "unfinished work":
        stop_at("write", job)
    paths, files = set(out.parent.rglob("*")), files_of(out)
    with pytest.raises(InputError, match="NaN"):
        run(knn_job(spoiled, out, overwrite=True))
    assert (set(out.parent.rglob("*")), files_of(out)) == (paths, files)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "cosin"}, "Did you mean 'cosine'"),
        ({"queries": "absent.csv"}, "absent.csv does not exist"),
        ({"out": "pigeon://R.zarr"}, "cannot be opened"),
        ({"out": ""}, "--out is empty"),
        ({"out": "memory://R[1].zarr"}, "glob"),
    ],
)
def test_slips_are_refused_without_a_cluster(job, options, message, monkeypatch):
    hooks.without_cluster(monkeypatch, lambda: pytest.fail("a cluster was started"))
    with pytest.raises(InputError, match=message):
        run(job.but(**options))


@pytest.mark.parametrize("harm", ["is missing", "is damaged"])
def test_a_harmed_chunk_of_a_feature_store_is_named(source, out, tmp_path, harm):
    features = tmp_path / "F.zarr"
    run(Job("ingest", sources=[str(source)], out=str(features)))
    chunk = features / "features/c/0/0"
    if harm == "is missing":
        chunk.unlink()
    else:
        chunk.write_bytes(bytes(8) + chunk.read_bytes()[8:])
    with pytest.raises(InputError, match=f"features/c/0/0 {harm}"):
        run(knn_job(features, out))
    assert not out.exists()


@pytest.mark.parametrize(
    ("chunk", "harm"),
    [("neighbor/c/0/0", None), ("score/c/0/0", bytes(40)), ("higher_is_closer/c", b"")],
)
def test_the_same_job_repairs_a_result(job, out, finished, undisturbed, chunk, harm, caplog):
    if harm is None:
        (out / chunk).unlink()
    else:
        (out / chunk).write_bytes(harm and harm + (out / chunk).read_bytes()[-4:])
    assert run(job).state == "finished"
    assert caplog.text.count(f"its chunk {chunk} is missing or damaged") == 1
    assert_same_arrays(out, undisturbed[0])
    assert run(job).state == "up to date"


def test_a_damaged_result_is_not_built_on(source, out, finished, undisturbed, tmp_path, caplog):
    (out / "neighbor/c/0/0").unlink()
    assert_same_arrays(
        run(knn_job(source, tmp_path / "next", previous=str(out))).url, undisturbed[0]
    )
    assert "Running in full" in caplog.text


def test_a_recurring_job_repairs_its_last_result(job, undisturbed):
    first = run_dated(job).url
    Path(first, "neighbor/c/0/0").unlink()
    again = run_dated(job)
    assert (again.url, again.state) == (first, "finished")
    assert_same_arrays(first, undisturbed[0])


def test_a_matrix_larger_than_the_disk_is_refused_before_reading(tmp_path, out):
    np.lib.format.open_memmap(tmp_path / "tall.npy", "w+", np.uint8, (20_000_000, 1))
    job = Job("pairwise", sources=[str(tmp_path / "tall.npy")], out=str(out))
    with pytest.raises(InputError, match=r"3\.2 PB.*--threshold"):
        run(job, AtStage("", pytest.fail))
    assert not out.exists()


def test_stages_do_not_nest_and_progress_stays_within_its_total(job):
    class Strict(Monitor):
        open = False

        def stage(self, name, work):
            assert not self.open
            self.open = True
            result = work()
            self.open = False
            return result

        def progress(self, done, total):
            reports.append(self.open and 0 <= done <= total)

    reports = []
    run(job, Strict())
    assert reports
    assert all(reports)


@pytest.mark.parametrize(
    "url",
    [
        "s3://KEY:hunter2@bucket/x",
        "s3://KEY:hunter2/+x@bucket/x",
        "https://hunter2@example.org/x",
        "https://example.org/x?a=1&X-Amz-Signature=hunter2",
        "zip://x::ftp://me:hunter2@example.org/a.zip",
    ],
)
@pytest.mark.parametrize("field", ["sources", "out", "previous", "scheduler"])
def test_credentials_in_a_url_are_refused_without_being_repeated(field, url):
    given = {"sources": ["a.csv"], "out": "R.zarr", field: [url] if field == "sources" else url}
    with pytest.raises(ValidationError, match="holds a credential") as refusal:
        hooks.declared(Job("knn", **given))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    [
        "s3://bucket/icons@2x/12:00.csv",
        "abfs://container@account.example.org/x",
        "http://127.0.0.1:9000/me@work/x.csv",
        "s3://bucket/part-?.csv",
    ],
)
def test_urls_that_only_look_like_it_are_accepted(url):
    assert hooks.declared(Job("knn", sources=[url], out="R.zarr")).sources == [url]
