"""Ingest a large CSV and a large Parquet file, beside a plain streaming pyarrow-to-Zarr script.

    python benchmarks/ingest.py --gigabytes 2

Each run has a process of its own. Its time leaves out the imports; its peak memory includes them.
Both files are also read at a tenth of the size, to show how the time grows.

    python benchmarks/ingest.py --growth

That runs the whole command, imports included, on many small files and on long ids instead.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import subprocess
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
RSS_UNIT = 1 if sys.platform == "darwin" else 1024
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
    from bregdask._data.ingest import ingest
    from bregdask._options import Reading
    from bregdask._store.store import finish

    start = time.perf_counter()
    ingest([str(path)], Reading(label="label"), str(out))
    finish(out)
    return time.perf_counter() - start


def with_peak(contender: Callable[[Path, Path], float], path: Path, out: Path) -> tuple[float, int]:
    seconds = contender(path, out)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT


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


def write_small_tables(folder: Path, files: int, rows: int, id_bytes: int) -> None:
    """The same rows as many files, as one, and as one with short ids and with long ones."""
    random, header = np.random.default_rng(0), ",".join(f"f{n}" for n in range(8)) + ",label\n"
    lines = [
        ",".join(f"{value:.5f}" for value in row) + f",{random.choice(CLASSES)}\n"
        for row in random.normal(size=(files * rows, 8))
    ]
    for n in range(files):
        (folder / f"part-{n:05}.csv").write_text(header + "".join(lines[n * rows : (n + 1) * rows]))
    (folder / "one.csv").write_text(header + "".join(lines))
    for name, size in (("short", 8), ("long", id_bytes)):
        with open(folder / f"{name}.csv", "w") as file:
            file.write(f"name,{header}")
            file.writelines(f"{random.bytes(size // 2).hex()},{line}" for line in lines)


def command(folder: Path, source: str, *options: str) -> tuple[float, int]:
    """The seconds and the peak memory of `bregdask ingest`."""
    program = Path(sys.executable).with_name("bregdask")
    out = ["--out", f"{source.replace('*', '')}.zarr", "--overwrite", "--no-prefect"]
    start = time.perf_counter()
    process = subprocess.Popen(
        [program, "ingest", source, "--label", "label", *options, *out],
        cwd=folder,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Ingesting {source} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * RSS_UNIT


def growth(repeats: int, files: int = 5000, rows: int = 10, id_bytes: int = 2000) -> None:
    with tempfile.TemporaryDirectory() as name:
        apart(write_small_tables, folder := Path(name), files, rows, id_bytes)
        one, many = (
            min(command(folder, source)[0] for _ in range(repeats))
            for source in ("one.csv", "part-*.csv")
        )
        stored = (zarr.open_array(folder / f"{s}.csv.zarr/features")[:] for s in ("one", "part-"))
        np.testing.assert_array_equal(*stored)
        short, long = (command(folder, f"{s}.csv", "--id", "name")[1] for s in ("short", "long"))
    size = files * rows * id_bytes
    print(
        f"{files:,} files of {rows} rows: {many:.1f} s, which is {many / one:.1f} times the "
        f"{one:.1f} s of one file"
    )
    print(
        f"{size / 1e6:.0f} MB of ids: {long / 1e6:.0f} MB, which is {(long - short) / size:.1f} "
        f"times their size above the {short / 1e6:.0f} MB with short ids"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=2, help="size of each file")
    parser.add_argument("--features", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--growth", action="store_true", help="many small files, and long ids")
    options = parser.parse_args()
    if options.growth:
        growth(options.repeats)
        return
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
