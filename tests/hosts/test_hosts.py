"""deploy/ in containers that share no folder. `make test-hosts` runs these, in this order."""

import shlex
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from hosts.containers import Site, cut_off, docker, frozen, let_in

ON = "--scheduler tcp://dask-scheduler:8786"
SEARCH = "knn s3://bregdask/rows.npy -k 5 --block-rows 2000 --strategy brute"
DEPLOYMENT = "bregdask-evaluate/nightly-on-pool"


@pytest.fixture(scope="module")
def site():
    site = Site()
    try:
        site.compose("up --detach --no-build")
        site.run("inside upload")
        yield site
    finally:
        print(site.compose("--profile tls logs --tail 15"))
        site.compose("--profile tls down --volumes --timeout 1")
    assert not site.containers()


def compiled_in(site, services):
    """The installed package is read-only, so Numba would keep new kernels under the home."""
    return "".join(
        docker("exec", each, "find", "-name", "*.nbc") for each in site.containers(services)
    )


def test_a_scheduled_run_goes_from_a_table_in_s3_to_a_result_in_s3(site):
    site.run(f"inside deployed {DEPLOYMENT}", service="prefect-worker")
    soon = (datetime.now(UTC) + timedelta(seconds=25)).isoformat(timespec="seconds")
    schedule = f"{DEPLOYMENT} --interval 90 --anchor-date {soon} --replace -y"
    site.run(f"prefect deployment schedule create {schedule}", service="prefect-worker")
    measures = "--measure cosine --measure euclidean --measure angle-tv"
    evaluate = f"evaluate s3://bregdask/data/*.csv --label digit {measures} --out one.zarr"
    site.run(f"inside commands '{evaluate}' '{SEARCH} --out search.zarr'")
    url = site.run("inside first_result bregdask/results/nightly").split()[-1]
    assert not compiled_in(site, "prefect-worker")
    site.compose("stop --timeout 1 prefect-worker prefect-server")
    site.run(f"inside same {url} one.zarr")


def test_the_commands_give_what_one_machine_gives(site):
    site.run("inside workers 3")
    lines = []
    for folder, where in (("s3://bregdask", ON), ("here", "")):
        jobs = {
            "model": "tune train.csv --label digit",
            "predictions": f"predict {folder}/model.zarr new.csv",
            "recall": "knn s3://bregdask/rows.npy -k 5 --recall 0.9 --strategy ivf",
            "pruned": "knn s3://bregdask/rows.npy -k 5 --strategy pruned --block-rows 5000",
        }
        lines += (f"{job} --out {folder}/{name}.zarr {where}" for name, job in jobs.items())
    site.run(f"inside commands {shlex.join(lines)}")
    site.run("inside same " + " ".join(f"s3://bregdask/{n}.zarr here/{n}.zarr" for n in jobs))
    refused = site.start(f"bregdask {SEARCH} --out unseen.zarr {ON}")
    assert (refused.status, "cannot see" in refused.text) == (2, True)


def test_the_functions_do_too_even_with_files_that_only_the_client_has(site):
    site.run("inside functions")


def test_tls(site):
    site.compose("up --detach --no-build tls-scheduler tls-worker tls-client")
    secure = "--scheduler tls://tls-scheduler:8786"
    line = f"bregdask {SEARCH} --block-rows 5000 --out s3://bregdask/tls.zarr {secure}"
    site.run(line, service="tls-client")
    without_a_certificate = site.start(
        f"bregdask {SEARCH} --out s3://bregdask/plain.zarr {secure} --wait 3"
    )
    assert without_a_certificate.status == 2
    site.compose("stop --timeout 1 tls-scheduler tls-worker tls-client")
    site.run("inside same s3://bregdask/tls.zarr search.zarr")


def test_the_image_reads_every_format_and_no_job_so_far_has_compiled(site):
    site.run("python -c 'import h5py, openpyxl, xlrd'")
    assert not compiled_in(site, "client dask-worker")


def test_of_two_clients_that_race_for_an_output_one_writes_it(site):
    line = f"bregdask {SEARCH} --out s3://bregdask/race.zarr {ON}"
    racing = [site.start(line, number=number) for number in (0, 1)]
    winner, loser = sorted(racing, key=lambda each: each.status)
    assert (winner.status, loser.status) == (0, 1)
    assert "Another run" in loser.text
    site.run("inside same s3://bregdask/race.zarr search.zarr")


@contextmanager
def in_mid_search(site, name):
    """Gives the run, and a way to hold its client still while harm is done. It must end well."""
    out, (own, _) = f"s3://bregdask/{name}.zarr", site.containers("client")
    search = site.start(f"bregdask {SEARCH} --out {out} {ON}")
    site.run(f"inside in_mid_search {out}", number=1)
    yield search, frozen(own)
    assert "is finished" in search.succeed()
    assert search.longest_silence < 100
    site.run(f"inside same {out} search.zarr")


def test_a_frozen_worker_is_dropped(site):
    worker = site.containers("dask-worker")[0]
    with in_mid_search(site, "frozen") as (search, _), frozen(worker):
        assert "Dropped worker" in search.succeed()
    site.run("inside workers 3")


def test_a_host_is_cut_off_and_let_back_in(site):
    worker = site.containers("dask-worker")[1]
    with in_mid_search(site, "cut") as (search, standing_still):
        with standing_still:
            cut_off(worker)
        time.sleep(20)
        assert "is finished" not in search.text
        let_in(worker)
    site.run("inside workers 3")


def test_the_object_store_is_away_for_a_minute(site):
    with in_mid_search(site, "outage") as (search, standing_still):
        with standing_still:
            site.compose("stop s3")
        time.sleep(60)
        site.compose("start s3")
        assert "The storage of" in search.succeed()


def test_a_host_is_lost_for_good(site):
    worker = site.containers("dask-worker")[2]
    with in_mid_search(site, "lost") as (search, standing_still), standing_still:
        cut_off(worker)
        docker("kill", worker)
        assert "is finished" not in search.text
    site.run("inside workers 2")
