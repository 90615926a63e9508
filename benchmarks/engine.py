"""What lies around the search: dense scores, groups, the command's overhead, and the kernels.

python benchmarks/engine.py [dense groups command kernels sketches]
"""

import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

for preset in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would slow the peer
    os.environ.pop(preset, None)

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from search import TRIAL_ROWS, best_time
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances
from workloads import WORKLOADS, UnavailableError, clusters

import bregdask as bd
from bregdask._kernels.blocks import make_block
from bregdask._kernels.jit import cgutils
from bregdask._kernels.metrics import Euclidean
from bregdask._kernels.screens import choice
from bregdask._kernels.screens.backend import Backend
from bregdask._kernels.screens.cpu import CpuScan


def dense() -> None:
    """The 3.2 GB of fresh memory make single runs erratic, so this gives the median too."""
    x = clusters(20_000, 128).astype(np.float64)
    for measure, peer in {"cosine": cosine_similarity, "euclidean": euclidean_distances}.items():
        bd.pairwise(x[:TRIAL_ROWS], measure=measure).load()  # compiles the kernels
        contenders = {
            "bregdask": lambda measure=measure: bd.pairwise(x, measure=measure).values,
            "scikit-learn": partial(peer, x),
        }
        # They take turns, so that each finds the memory as the other left it.
        turns = [[timeit.timeit(work, number=1) for work in contenders.values()] for _ in range(7)]
        best, usual = np.min(turns, axis=0), np.median(turns, axis=0)
        for name, low, middle in zip(contenders, best, usual, strict=True):
            print(f"20,000 × 128 {measure}, {name}: {low:.2f} s, median {middle:.2f} s")
        print(f"  {best[1] / best[0]:.2f} times as fast; {usual[1] / usual[0]:.2f} by the median")


def groups() -> None:
    """Groups at random; and groups that are the clusters, so that every close pair is barred."""
    x, random = clusters(100_000, 128), np.random.default_rng(1)
    cluster = (x @ x[:400].T).argmax(axis=1)
    cases = {"3 groups": random.integers(3, size=len(x)), "groups of close rows": cluster}
    bd.nearest_neighbors(x)  # compiles the kernels
    plain, _ = best_time(lambda: bd.nearest_neighbors(x), 5)
    for name, codes in cases.items():
        features = bd.as_features(x, groups=codes)
        grouped, _ = best_time(lambda: bd.nearest_neighbors(features), 5)  # noqa: B023
        print(f"100,000 × 128, {name}: {grouped:.2f} s, none {plain:.2f} s, {grouped / plain:.2f}×")


def command() -> None:
    """On as many rows as take this machine about a minute and a half."""
    trial = clusters(150_000, 128)
    bd.nearest_neighbors(trial)  # compiles the kernels
    seconds, _ = best_time(lambda: bd.nearest_neighbors(trial), 2)
    x = clusters(int(round(len(trial) * (100 / seconds) ** 0.5, -4)), 128)
    function, _ = best_time(lambda: bd.nearest_neighbors(x), 1)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), x)
        words = [Path(sys.executable).with_name("bregdask"), "knn", "x.npy", "--out", "r.zarr"]
        whole, _ = best_time(
            lambda: subprocess.check_output([*words, "--no-prefect"], cwd=folder), 1
        )
    times = f"command {whole:.1f} s, function {function:.1f} s"
    print(f"{len(x):,} × 128: {times}, {whole / function:.2f}×")


def peak(backend: Backend) -> float:
    """Operations a second of the back end's own step, in twelve chains with no load between."""
    if backend.line > 1:  # A matrix instruction is no step of this kind.
        return np.nan
    word = ir.IntType(32) if backend.levels else ir.FloatType()

    @intrinsic
    def chains(typing: Any, data: Any, turns: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
            start = builder.inttoptr(arguments[0], ir.VectorType(word, backend.lanes).as_pointer())
            row, *cells = (builder.gep(start, [cgutils.intp_t(n)]) for n in range(13))
            factor = builder.load(row, align=4)
            totals = [cgutils.alloca_once_value(builder, builder.load(c, align=4)) for c in cells]
            with cgutils.for_range(builder, arguments[1]):
                for total in totals:
                    value = builder.load(total)
                    builder.store(backend.step(builder, value, value, factor), total)
            for total, cell in zip(totals, cells, strict=True):
                builder.store(builder.load(total), cell, align=4)

        return types.void(types.int64, types.int64), emit

    run, data, turns = njit(lambda at, n: chains(at, n)), np.zeros(13 * 16, np.int32), 10**6
    seconds, _ = best_time(lambda: run(data.ctypes.data, turns), 200)
    return turns * 12 * backend.lanes * backend.height * (8 if backend.levels else 2) / seconds


def kernels() -> None:
    """The screen alone on one core, with thresholds that let nothing through."""
    rows, codes = 9216, np.arange(9216, dtype=np.int32)
    fused = [choice.BACKENDS[name] for name in choice.available() if name != "blas"]
    peaks = {backend.name: peak(backend) for backend in fused}
    peaks["blas"] = max((peaks[each.name] for each in fused if not each.levels), default=np.nan)
    for name in choice.available():
        os.environ[choice.SETTING], line = name, f"{name:15} peak {peaks[name] / 1e9:5.0f}"
        for width in (20, 128, 784):
            x = np.random.default_rng(0).normal(size=(2, rows, width))
            scan = CpuScan(Euclidean(), *(make_block(v, codes, codes) for v in x))
            scan.rows.thresholds[:] = 0
            seconds, _ = best_time(lambda: list(scan.batches()), 15)  # noqa: B023
            rate = 2 * rows * rows * width / seconds if choice.choose(width)[0].name == name else 0
            line += f" | {width} features {rate / 1e9:4.0f} ({rate / peaks[name]:4.0%})"
        print(line, "billion operations a second")
    del os.environ[choice.SETTING]


def sketches() -> None:
    """Wide data with the principal-component bound, and with it turned off."""
    for key in ("fashion", "embeddings"):
        workload = WORKLOADS[key]
        x = workload.make(workload.rows, workload.features)
        search = partial(bd.nearest_neighbors, x, workload.measure)
        search()  # compiles the kernels
        used, _ = best_time(search)
        with mock.patch("bregdask._neighbors.brute.blocks.may_pay", return_value=False):
            plain, _ = best_time(search)
        print(f"{workload}: {used:.2f} s, without sketches {plain:.2f} s, {plain / used:.2f}×")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (dense, groups, command, kernels, sketches)}
    for name in sys.argv[1:] or parts:
        try:
            parts[name]()
        except UnavailableError as reason:
            print(f"{name} not run: {reason}")
