"""The time of `update` beside that of `tune`, and of one row from a loaded model.

    python benchmarks/in_use.py update [--rows 1000000]
    python benchmarks/in_use.py load [--rows 100000]

`update` adds 1% to a stored model of eight features in unlike units, whose five classes overlap.
`load` takes the flights, with their categories, airports, dates and gaps, and predicts a delay.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from workloads import clusters, flight_table

import bregdask as bd
import bregdask.sklearn

FLIGHTS = ["dep_delay", "sched_dep_time", "air_time", "distance", "carrier", "origin", "dest"]
ASKED = 300


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float, float]:
    """Its result, and the seconds on the clock and on the CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    return call(*arguments, **options), time.perf_counter() - wall, time.process_time() - cpu


def members(model: Any) -> str:
    table = model[["transform", "measure", "vote", "k"]].isel(candidate=model["member_candidate"])
    return "; ".join(" ".join(map(str, row)) for row in table.to_pandas().to_numpy())


def update(rows: int, folder: str) -> None:
    x, random = clusters(rows + rows // 100, 8), np.random.default_rng(1)
    y = (x @ random.normal(size=(8, 5)) + random.normal(size=(len(x), 5))).argmax(axis=1)
    x = x * random.lognormal(size=8)
    old, new = (bd.as_features(x[part], y[part]) for part in (slice(rows), slice(rows, None)))
    bd.update(bd.tune(old.isel(sample=slice(500)), transforms="none"), new.isel(sample=[0]))
    model, *tuning = timed(bd.tune, old, out=f"{folder}/old.zarr")
    found, *updating = timed(bd.update, f"{folder}/old.zarr", new, out=f"{folder}/new.zarr")
    print(f"{rows:,} rows: {members(model)}; {int(found['searched_rows']):,} rows searched")
    for clock, before, after in zip(("clock", "CPU"), tuning, updating, strict=True):
        print(f"{clock}: tune {before:.1f} s, update {after:.1f} s, {after / before:.3f}×")
    print(", ".join(f"{stage} {seconds:.1f}" for stage, seconds in found.attrs["timings"].items()))


def load(rows: int, folder: str) -> None:
    table = flight_table().sample(rows + ASKED, random_state=0, ignore_index=True)
    table = table[[*FLIGHTS, "time_hour"]].assign(late=table["arr_delay"] > 15)
    model = bd.tune(table[:rows], label="late", out=(path := f"{folder}/model.zarr"))
    asked = table[rows:].drop(columns="late")
    loaded, seconds, _ = timed(bregdask.sklearn.load, path)
    print(f"{rows:,} × {model.sizes['feature']}: {members(model)}; loaded in {seconds:.1f} s")
    expected = bd.predict(path, asked)["probability"]
    forms = {
        "a data frame": [asked[at : at + 1] for at in range(ASKED)],
        "a dictionary": asked.to_dict("records"),
    }
    for form, each in forms.items():
        found, wall, cpu = zip(*(timed(loaded.predict_proba, row) for row in each), strict=True)
        np.testing.assert_array_equal(np.concatenate(found), expected)
        times = pd.Series(wall).quantile([0.5, 0.95]) * 1e3
        print(
            f"one row as {form}: median {times[0.5]:.2f} ms, 95th percentile {times[0.95]:.2f} ms, "
            f"median on the CPU {np.median(cpu) * 1e3:.2f} ms"
        )


if __name__ == "__main__":
    parts = {"update": (update, 1_000_000), "load": (load, 100_000)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part][0](options.rows or parts[options.part][1], folder)
