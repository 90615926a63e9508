"""Ingest a large CSV and a large Parquet file, beside a plain streaming pyarrow-to-Zarr script.

    python benchmarks/ingest.py --gigabytes 2

Each run has a process of its own. Its time leaves out the imports; its peak memory includes them.
Both files are also read at a tenth of the size, to show how the time grows.
"""

import argparse
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import zarr

BLOCK_BYTES = 8 * 2**20
CLASSES = np.array([f"class {n}" for n in range(10)])


def write_table(path: Path, size: float, width: int) -> None:
    """Random float64 features and a label, until the file has this many bytes."""
    random, rows = np.random.default_rng(0), BLOCK_BYTES // (8 * width)

    def block() -> pa.Table:
        features = {f"f{n}": random.lognormal(size=rows) for n in range(width)}
        return pa.table(features | {"label": random.choice(CLASSES, rows)})

    make = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with pa.OSFile(str(path), "wb") as file, make(file, block().schema) as writer:
        while file.tell() < size:
            writer.write_table(block())


def plain(path: Path, out: Path) -> float:
    """What one would write by hand: no detection, no checks, no checksums, no compression."""
    start = time.perf_counter()
    if path.suffix == ".csv":
        batches = pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(block_size=BLOCK_BYTES))
        schema = batches.schema
    else:
        file = pyarrow.parquet.ParquetFile(path, pre_buffer=False)
        schema = file.schema_arrow
        batches = file.iter_batches(BLOCK_BYTES // (8 * (len(schema) - 1)))
    width = len(schema) - 1
    rows, group = BLOCK_BYTES // (8 * width), zarr.create_group(out)
    fast: Any = {"compressors": None, "config": {"write_empty_chunks": True}}
    features = group.create_array(
        "features", shape=(0, width), chunks=(rows, width), dtype="f8", **fast
    )
    labels = group.create_array("label", shape=(0,), chunks=(rows,), dtype=str, **fast)

    def write(table: pa.Table) -> None:
        features.append(np.array([column.to_numpy() for column in table.columns[:-1]]).T)
        labels.append(table["label"].to_numpy())

    held = schema.empty_table()
    for batch in batches:
        held = pa.concat_tables([held, pa.table(batch)])
        while len(held) >= rows:  # whole chunks, so that Zarr never reads one back
            write(held[:rows])
            held = held[rows:]
    write(held)
    return time.perf_counter() - start


def ours(path: Path, out: Path) -> float:
    from bregdask._io.ingest import ingest
    from bregdask._io.store import finish
    from bregdask._options import Reading

    start = time.perf_counter()
    ingest([str(path)], Reading(label="label"), str(out))
    finish(out)
    return time.perf_counter() - start


def with_peak(contender: Callable[[Path, Path], float], path: Path, out: Path) -> tuple[float, int]:
    seconds = contender(path, out)
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def compare(path: Path, repeats: int) -> None:
    """Print each contender's best time and highest peak, once their stores are seen to agree."""
    runs: dict[Callable[[Path, Path], float], list[tuple[float, int]]] = {plain: [], ours: []}
    for _ in range(repeats):
        samples = []
        for contender, results in runs.items():
            out = path.with_suffix(".zarr")
            results.append(apart(with_peak, contender, path, out))
            features = zarr.open_array(out / "features", mode="r")
            samples.append(features[:: features.shape[0] // 5])
            shutil.rmtree(out)
        np.testing.assert_array_equal(*samples)
    seconds = [min(seconds for seconds, _ in results) for results in runs.values()]
    peaks = [max(peak for _, peak in results) / 1e6 for results in runs.values()]
    print(
        f"| {path.suffix[1:]} | {path.stat().st_size / 1e9:.2f} | {seconds[0]:.1f} "
        f"| {seconds[1]:.1f} | {seconds[1] / seconds[0]:.2f} | {peaks[0]:.0f} | {peaks[1]:.0f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=2, help="size of each file")
    parser.add_argument("--features", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    print("| File | GB | Plain, s | bregdask, s | Ratio | Plain, MB | bregdask, MB |")
    print("| --- " * 7 + "|")
    for suffix in ("csv", "parquet"):
        for gigabytes in (options.gigabytes / 10, options.gigabytes):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"table.{suffix}")
                apart(write_table, path, gigabytes * 1e9, options.features)
                compare(path, options.repeats)


if __name__ == "__main__":
    main()
