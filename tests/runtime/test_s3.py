"""Sources and results on S3, played by a moto server on loopback."""

import gc
import logging
from threading import Thread
from uuid import uuid4

import boto3
import fsspec
import numpy as np
import pytest
import xarray as xr
from moto.server import create_backend_app
from runtime import hooks
from runtime.job_support import (
    AtStage,
    Cluster,
    Job,
    assert_same_arrays,
    free_port,
    knn_job,
    run,
    run_dated,
)
from trees import KINDS, LABELLED, X, read
from werkzeug.serving import WSGIRequestHandler, make_server

import bregdask as bd
from bregdask import InputError, TransientError

pytestmark = pytest.mark.slow

SECRET = "never-to-be-stored"


class Unlogged(WSGIRequestHandler):
    def log_request(self, *_):
        pass


class Server:
    """It keeps its objects while it is down. Moto's own would look for each request's service."""

    def __init__(self):
        self.port, self.running = free_port(), None
        self.app = create_backend_app("s3")

    def start(self):
        if not self.running:
            self.running = make_server(
                "127.0.0.1", self.port, self.app, threaded=True, request_handler=Unlogged
            )
            self.thread = Thread(target=self.running.serve_forever, args=[0.05], daemon=True)
            self.thread.start()

    def stop(self):
        self.running.shutdown()
        self.thread.join()
        self.running = None


@pytest.fixture(scope="module")
def server():
    server = Server()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
            "ACCESS_KEY_ID": "testing",
            "SECRET_ACCESS_KEY": SECRET,
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "MAX_ATTEMPTS": "1",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        s3 = fsspec.get_filesystem_class("s3")
        patch.setattr(s3, "retries", 1)
        hooks.replace(patch, retry_pauses=(0,), outage_seconds=0)
        s3.clear_instance_cache()
        server.start()
        yield server
        server.stop()
        s3.clear_instance_cache()
        gc.collect()  # or the clients would complain at exit that they are open


@pytest.fixture
def bucket(server, source):
    server.start()
    name = uuid4().hex
    boto3.client("s3").create_bucket(Bucket=name)
    fsspec.filesystem("s3").put_file(source, f"{name}/rows.npy")
    return f"s3://{name}"


def objects(url):
    s3 = fsspec.filesystem("s3", use_listings_cache=False)
    return s3.cat(s3.find(url))


def test_workers_in_other_processes_read_and_write_s3(bucket, tmp_path, undisturbed, caplog):
    caplog.set_level(logging.INFO)
    with Cluster(tmp_path) as cluster:
        cluster.scheduler()
        cluster.worker()
        run(Job("ingest", sources=[f"{bucket}/*.npy"], out=f"{bucket}/F.zarr"))
        job = knn_job(
            f"{bucket}/F.zarr", f"{bucket}/R.zarr", block_rows=120, scheduler=cluster.address
        )
        assert run(job).state == "finished"
        assert run(job).state == "up to date"
    assert_same_arrays(job.out, undisturbed[0])
    assert xr.open_zarr(job.out).sizes["rank"] == 3
    stored = objects(bucket)
    assert not [key for key in stored if "_work" in key]
    assert not [key for key, content in stored.items() if SECRET.encode() in content]
    assert SECRET not in caplog.text


def test_a_run_is_resumed_after_each_interruption_of_s3(server, bucket, undisturbed, keeps):
    job = knn_job(f"{bucket}/rows.npy", f"{bucket}/R.zarr", block_rows=60)
    keeps.actions[2] = server.stop
    for stage in ("read", "no stage, but the second checkpoint", "write", "finish"):
        with pytest.raises(TransientError, match="could not reach its storage"):
            run(job, AtStage(stage, server.stop))
        server.start()
    run(job)
    assert len(keeps) == len(set(keeps)) > 2
    assert_same_arrays(job.out, undisturbed[0])
    assert not [key for key in objects(bucket) if "_work" in key]


def test_a_run_outlasts_an_outage_but_not_a_long_one(
    server, bucket, undisturbed, keeps, monkeypatch
):
    job = knn_job(f"{bucket}/rows.npy", f"{bucket}/R.zarr", block_rows=60)
    hooks.replace(monkeypatch, outage_seconds=0.2)
    with pytest.raises(TransientError, match="could not reach its storage"):
        run(job, AtStage("read", server.stop))
    server.start()

    hooks.replace(monkeypatch, outage_seconds=60)
    hooks.wrap(monkeypatch, "await_storage", lambda real, out: server.start() or real(out))
    keeps.actions[2] = server.stop
    assert "answers again" in run(job).err
    assert len(keeps) == len(set(keeps)) > 2
    assert_same_arrays(job.out, undisturbed[0])
    assert "warnings" not in bd.open_result(job.out).attrs


def test_a_job_fetches_each_large_chunk_of_its_source_once(bucket, monkeypatch):
    x = np.random.default_rng(0).normal(size=(1500, 200))
    bd.save(bd.as_features(x), f"{bucket}/F.zarr")
    read = []
    hooks.after(monkeypatch, "read_from_store", lambda store, key, *_: read.append(key))
    for out in ("first", "second"):
        run(knn_job(f"{bucket}/F.zarr", f"{bucket}/{out}.zarr", block_rows=None))
    assert read.count("features/c/0/0") == 2
    expected = bd.nearest_neighbors(x, "euclidean", 3)["neighbor"]
    assert np.array_equal(bd.open_result(f"{bucket}/second.zarr")["neighbor"], expected)


def test_one_run_at_a_time_and_overwriting(bucket):
    job = knn_job(f"{bucket}/rows.npy", f"{bucket}/R.zarr", block_rows=None)

    def second():
        with pytest.raises(TransientError, match="Another run"):
            run(job)

    run(job, AtStage("write", second))
    run(Job("ingest", sources=job.options["sources"], out=job.out, overwrite=True))
    assert "features" in xr.open_zarr(job.out)
    assert not [key for key in objects(job.out) if "neighbor" in key]


def test_what_another_process_adds_is_seen_after_a_listing(bucket, source):
    job = Job("ingest", sources=[f"{bucket}/*.npy"], out=f"{bucket}/results")
    assert len(bd.read_features(job.options["sources"])["sample"]) == 240
    first = run_dated(job)
    assert len(bd.runs(job.out)) == 1
    s3, name = boto3.client("s3"), bucket.removeprefix("s3://")
    s3.upload_file(str(source), name, "second.npy")
    second = run_dated(job)
    assert (first.state, second.state) == ("finished", "finished")
    assert bd.runs(job.out)["rows"].tolist() == [240, 480]
    s3.upload_file(str(source), name, "third.npy")
    assert len(bd.read_features(job.options["sources"])["sample"]) == 720


def test_refusals_leave_the_bucket_as_it_was(bucket):
    before = objects(bucket)
    source = f"{bucket}/rows.npy"
    for job, message in [
        (knn_job(source, f"{bucket}/R.zarr", k=1000), "1,?000"),
        (knn_job(source, "s3://no-such-bucket/R.zarr"), "bucket"),
    ]:
        with pytest.raises(InputError, match=message):
            run(job)
    assert objects(bucket) == before
    assert "no-such-bucket" not in fsspec.filesystem("s3").ls("", refresh=True)


def test_every_format_is_read_from_s3(bucket, tmp_path):
    for form, save in LABELLED.items():
        save(tmp_path / form, X, KINDS)
        fsspec.filesystem("s3").put_file(tmp_path / form, f"{bucket}/{form}")
        assert read(f"{bucket}/{form}", label="kind") == (X, {"label": KINDS}), form


def test_a_delete_that_is_refused_does_not_count_as_done(bucket, monkeypatch):
    s3 = fsspec.get_filesystem_class("s3")
    send = s3._call_s3

    async def keeping_labels(filesystem, method, *others, **fields):
        if method == "delete_object" and "R.zarr/label/" in fields["Key"]:
            raise PermissionError("Access Denied")
        if method == "delete_objects" and "R.zarr/label/" in str(fields["Delete"]):
            return {"Errors": [{"Code": "AccessDenied"} | o for o in fields["Delete"]["Objects"]]}
        return await send(filesystem, method, *others, **fields)

    bd.save(bd.as_features(X, KINDS), f"{bucket}/R.zarr")
    monkeypatch.setattr(s3, "_call_s3", keeping_labels)
    with pytest.raises(InputError, match="Access Denied"):
        bd.save(bd.as_features(X), f"{bucket}/R.zarr", overwrite=True)


def test_a_lease_whose_write_is_sent_twice_is_still_this_runs(bucket, monkeypatch):
    s3, repeated = fsspec.get_filesystem_class("s3"), []
    send = s3.call_s3

    def losing_a_reply(filesystem, method, *others, **fields):
        if "IfNoneMatch" in fields and "claims" in fields["Key"]:
            repeated.append(send(filesystem, method, *others, **fields))
        return send(filesystem, method, *others, **fields)

    monkeypatch.setattr(s3, "call_s3", losing_a_reply)
    bd.save(bd.as_features(X), f"{bucket}/R.zarr")
    assert len(repeated) == 1
    assert not [key for key in objects(bucket) if "_work" in key]
