"""How long the reading commands take on a large result, start-up included.

The neighbour lists are drawn at random, since a query's cost does not depend on how they were
found. Ids and labels are text, the slower case. The yardstick is a Python that only opens the
same store with xarray.

    python benchmarks/queries.py [--samples N] [--measures M] [-k K] [--classes C]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np

from bregdask._api import EvaluateJob
from bregdask._selection.evaluation import assess
from bregdask._store import schema, store

LIMIT_SECONDS = 3.0
REPEATS = 3
ACCURACY_OF_A_VOTER = 0.6


def write_result(path: Path, samples: int, measures: int, k: int, classes: int) -> None:
    rng = da.random.default_rng(0)
    shape, chunks = (measures, samples, k), (1, store.chunk_rows(8 * k), k)
    rows = da.arange(samples, chunks=chunks[1])[:, None]
    codes = (np.arange(samples) % classes).astype(np.int32)
    own_class = rng.integers(samples // classes, size=shape, chunks=chunks) * classes
    neighbor = da.where(
        rng.random(shape, chunks=chunks) < ACCURACY_OF_A_VOTER,
        own_class + rows % classes,
        rng.integers(samples, size=shape, chunks=chunks),
    )
    score = rng.random(shape, chunks=chunks).cumsum(axis=2)
    ties = da.ones(shape[:2], chunks=chunks[:2], dtype=np.int64)
    ties_correct = ties * (neighbor[..., 0] % classes == rows[:, 0] % classes)
    names = np.array([f"class-{code:05}" for code in range(classes)], object)
    ids = np.array([f"item-{row:08}" for row in range(samples)], object)
    arrays = {
        "measure": [f"measure-{number}" for number in range(measures)],
        "sample": ids,
        "gallery_id": ids,
        "label": names[codes],
        "gallery_label": names[codes],
        "neighbor": neighbor,
        "score": score,
        "separation": score**2,
        "ties": ties,
        "higher_is_closer": np.zeros(measures, bool),
    } | assess(neighbor, ties, ties_correct, codes, codes, names, voters=k, leave_one_out=True)
    store.write_dataset(schema.build(EvaluateJob.kinds[0], arrays, parameters={"k": k}), path)
    store.finish(path)


def seconds(*command: object) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--measures", type=int, default=4)
    parser.add_argument("-k", type=int, default=5)
    parser.add_argument("--classes", type=int, default=1000)
    size = parser.parse_args()
    program = Path(sys.executable).with_name("bregdask")
    with tempfile.TemporaryDirectory() as folder:
        path, page = Path(folder, "result.zarr"), Path(folder, "result.html")
        write_result(path, size.samples, size.measures, size.k, size.classes)
        peer = seconds(sys.executable, "-c", f"import xarray; xarray.open_zarr({str(path)!r})")
        times = {
            "show": seconds(program, "show", path),
            "neighbors": seconds(program, "neighbors", path, f"item-{size.samples - 1:08}"),
            "errors": seconds(program, "errors", path),
            "report": seconds(program, "report", path, "--out", page),
        }
        print(", ".join(f"{name} {value:,}" for name, value in vars(size).items()))
        for name, took in ({"xarray.open_zarr": peer} | times).items():
            print(f"{name:<17}{took:6.2f} s {took / peer:5.2f} ×")
        print(f"The report has {page.stat().st_size:,} bytes.")
    if slow := [name for name in ("show", "neighbors", "errors") if times[name] > LIMIT_SECONDS]:
        sys.exit(f"Over {LIMIT_SECONDS:g} s: {', '.join(slow)}")


if __name__ == "__main__":
    main()
