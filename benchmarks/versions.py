"""This version's speed as a ratio to another's, and whether their answers agree.

    python benchmarks/versions.py OTHER/bin/python [CASE...]

Each version has a process of its own. They take turns on each case, so that a slow minute of the
machine hits both, and each one's best time counts. Only the public interface is used.
"""

import hashlib
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

SECONDS, FEWEST_TURNS, MOST_TURNS = 6, 5, 300
SLOWEST = 1.1
Case = tuple[str, dict[str, Any]]  # the name of a function below, and its arguments


def search(**arguments: Any) -> Callable[[], Any]:
    import bregdask as bd

    return lambda: bd.nearest_neighbors(**arguments)["neighbor"].values


def dense(x: np.ndarray) -> Callable[[], Any]:
    import bregdask as bd

    return lambda: bd.pairwise(x).values[::997, ::997].round(9)


def duplicates(x: np.ndarray) -> Callable[[], Any]:
    import bregdask as bd

    return lambda: bd.duplicates(x, "cosine", 0.99)["duplicate_of"].values


def fitted(x: np.ndarray, queries: np.ndarray) -> Callable[[], Any]:
    from bregdask.sklearn import KNeighborsClassifier

    return partial(KNeighborsClassifier(10).fit(x, x[:, 0] > x[:, 1]).predict, queries)


def tune(x: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
    import bregdask as bd

    return lambda: bd.tune(bd.as_features(x, y))["chosen"].values


def predict(x: np.ndarray, queries: np.ndarray) -> Callable[[], Any]:
    import bregdask as bd

    one = {"measures": "euclidean", "transforms": "standard", "votes": "linear", "k": 5}
    model = bd.tune(bd.as_features(x, x[:, 0] > x[:, 1]), **one)
    return lambda: bd.predict(model, queries)["neighbor"].values


def cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    import sparse_rows
    from workloads import WORKLOADS, clusters, flights, log_normal, normal

    def of_workload(key: str) -> Case:
        each = WORKLOADS[key]
        x, queries = np.split(each.make(each.rows + each.queries, each.features), [each.rows])
        asked = queries if each.queries else None
        return "search", {"x": x, "measure": each.measure, "k": each.k, "queries": asked}

    def of_measure(measure: str) -> Case:
        return "search", {"x": log_normal(30_000, 32), "measure": measure, "k": 10}

    def of_sparse_rows(key: str) -> Case:
        return "search", {"x": sparse_rows.load(key), "k": 10}

    def of_flights(kind: str, count: int) -> Case:
        x = np.random.default_rng(0).permutation(flights(327_346, 10))
        return kind, {"x": x[10_000:], "queries": x[:count]}

    def of_table(rows: int) -> Case:
        x = normal(rows, 16)
        return "tune", {"x": x, "y": (x[:, :4] + x[:, 4:8]).argmax(axis=1)}

    yield from ((key, partial(of_workload, key)) for key in WORKLOADS)
    for measure in ("manhattan", "dot", "chi-square", "jensen-shannon"):
        yield measure, partial(of_measure, measure)
    yield from ((key, partial(of_sparse_rows, key)) for key in ("glosses", "long-documents"))
    yield "dense", lambda: ("dense", {"x": normal(12_000, 64)})
    yield "duplicates", lambda: ("duplicates", {"x": clusters(100_000, 64)})
    for kind in ("fitted", "predict"):
        yield from ((f"{kind}-{n}", partial(of_flights, kind, n)) for n in (1, 10_000))
    yield from ((f"tune-{rows}", partial(of_table, rows)) for rows in (1000, 20_000))


def serve() -> None:
    """For the path of a case, prepare it. For an empty line, time it and digest its answer."""
    for line in sys.stdin:
        if line.strip():
            kind, arguments = pickle.loads(Path(line.strip()).read_bytes())
            work = globals()[kind](**arguments)
        start = time.perf_counter()
        answer = work()
        seconds = time.perf_counter() - start
        print(seconds, hashlib.sha256(np.asarray(answer).tobytes()).hexdigest(), flush=True)


def ask(version: subprocess.Popen, line: str = "") -> tuple[float, str]:
    print(line, file=version.stdin, flush=True)
    seconds, digest = version.stdout.readline().split()
    return float(seconds), digest


def main(other: str, *wanted: str) -> int:
    from workloads import UnavailableError

    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    failed = False
    with (
        subprocess.Popen([sys.executable, __file__, "--serve"], **pipes) as ours,
        subprocess.Popen([other, __file__, "--serve"], **pipes) as theirs,
        tempfile.TemporaryDirectory() as folder,
    ):
        for name, make in cases():
            if wanted and name not in wanted:
                continue
            try:
                (path := Path(folder, "case")).write_bytes(pickle.dumps(make()))
            except UnavailableError as reason:
                print(f"{name} not run: {reason}")
                continue
            same = ask(ours, str(path))[1] == ask(theirs, str(path))[1]  # This compiles too.
            turns: list[tuple[float, float]] = []
            while len(turns) < FEWEST_TURNS or (
                np.sum(turns) < SECONDS and len(turns) < MOST_TURNS
            ):
                turns.append((ask(ours)[0], ask(theirs)[0]))
            new, old = np.min(turns, axis=0)
            failed |= not same or new > SLOWEST * old
            note = "" if same else ", and the answers DIFFER"
            print(
                f"{name:16}{new:10.4g} s, other {old:8.4g} s: {new / old:.2f} times as long{note}"
            )
    return int(failed)


if __name__ == "__main__":
    sys.exit(serve() if sys.argv[1] == "--serve" else main(*sys.argv[1:]))
