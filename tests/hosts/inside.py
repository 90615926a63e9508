"""What the test runs inside a container. The arguments name a function and give it its own."""

import os
import sys
import time
from contextlib import suppress

import fsspec

SCHEDULER = "tcp://dask-scheduler:8786"


def until(condition, pause=0.1):
    """The test sets the limit."""
    while True:
        with suppress(Exception):
            fsspec.filesystem("s3").invalidate_cache()
            if value := condition():
                return value
        time.sleep(pause)


def upload():
    import numpy as np
    from sklearn.datasets import load_digits

    pixels, digit = load_digits(return_X_y=True, as_frame=True)
    table = pixels.astype(int).assign(digit=digit)
    until(lambda: table.to_csv("s3://bregdask/data/digits.csv", index=False) or True, 2)
    table[:600].to_csv("train.csv", index=False)
    table[600:900].to_csv("new.csv", index=False)
    with fsspec.open("s3://bregdask/rows.npy", "wb") as file:
        np.save(file, np.random.default_rng(0).normal(size=(20_000, 32)))


def deployed(name):
    import httpx

    until(
        lambda: httpx.get(f"{os.environ['PREFECT_API_URL']}/deployments/name/{name}").is_success, 1
    )


def workers(count):
    from distributed import Client

    with Client(SCHEDULER, timeout=120) as client:
        until(lambda: len(client.run(int, callback_timeout=5)) == int(count), 1)


def commands(*lines):
    """In one process, which spares each its imports."""
    from bregdask_flows._cli import main

    for line in lines:
        try:
            main(line.split())
        except SystemExit as end:
            if end.code:
                raise


def first_result(folder):
    import bregdask as bd

    def finished():
        return [url for url in fsspec.filesystem("s3").ls(folder) if is_finished(url)]

    def is_finished(url):
        with suppress(bd.InputError):
            return bd.open_result(f"s3://{url}").attrs["flow_run_id"]

    print(f"s3://{until(finished, 2)[0]}")


def in_mid_search(out):
    until(lambda: fsspec.filesystem("s3").glob(f"{out}/_work/*/checkpoints-*/*-round-*/0"))


def same(*urls):
    """Each two are equal."""
    import xarray as xr

    import bregdask as bd

    for pair in zip(urls[::2], urls[1::2], strict=True):
        xr.testing.assert_equal(*(bd.open_result(url).load() for url in pair))


def functions():
    import xarray as xr
    from distributed import Client, get_task_stream

    import bregdask as bd

    def results(out):
        new = bd.read_features("new.csv", label="digit")
        model = bd.tune(train, measures=["cosine", "manhattan"], transforms=["none", "standard"])
        return [
            model,
            bd.predict(model, new),
            bd.nearest_neighbors(new, k=3, block_rows=100),
            bd.nearest_neighbors(train, k=3, block_rows=200, out=f"{out}knn.zarr").compute(),
            bd.pairwise(new, block_rows=100).compute(),
            bd.duplicates(train),
        ]

    train = bd.read_features("train.csv", label="digit")
    here = results("python-")
    with Client(SCHEDULER) as client, get_task_stream(client) as stream:
        for each, expected in zip(results("s3://bregdask/python-"), here, strict=True):
            xr.testing.assert_equal(each, expected)
    assert len({task["worker"] for task in stream.data}) == 3


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
