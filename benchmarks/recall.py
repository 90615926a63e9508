"""`--recall 0.95` on wide text vectors: each row's 10 nearest under `cosine`, building included.

    python benchmarks/recall.py [PART...] [--data NAME...] [--peers NAME...] [--avx2]

peers      Beside pynndescent, FAISS's HNSW and IVF, and pipnn, each at the cheapest of its settings
           that reaches the recall. They get unit rows in float32. FAISS's time for all the queries
           is scaled up from 10,000. A peer is stopped once it has taken longer than a quicker one.
           FEWEST_NEIGHBOURS=40 skips those of pynndescent's settings that are known to fall short.
growth     The time and the peak memory for 200,000 passages and for two million.
intervals  Whether the stored interval holds the recall of all rows, over 10 seeds.
kernels    The exact search with this CPU's best kernel and with its next, such as AMX and VNNI.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from signal import ITIMER_REAL, setitimer
from typing import Any
from unittest import mock

import numpy as np
from embeddings import passages, sentences, words
from peers import without_self
from search import best_time, environment, peak_megabytes
from workloads import _cached

K, RECALL, CHECKED_ROWS, TIMED_QUERIES = 10, 0.95, 4000, 10_000
DATA = {"sentences": sentences, "words": words, "passages": passages}
Attempt = tuple[str, float, np.ndarray]  # a setting, its seconds, and the checked rows' neighbours


def checked(x: np.ndarray) -> np.ndarray:
    return np.random.default_rng(1).choice(len(x), CHECKED_ROWS, replace=False)


def unit(x: np.ndarray, dtype: type) -> np.ndarray:
    x = x.astype(dtype)
    return np.divide(x, np.linalg.norm(x, axis=1, keepdims=True), out=x)


def recall_by(x: np.ndarray) -> Callable[[np.ndarray], float]:
    """That of the checked rows' neighbours, by a float64 brute force. A tied row counts."""
    x, rows = unit(x, np.float64), checked(x)

    def kth() -> np.ndarray:
        parts = (np.partition(x[some] @ x.T, -K - 1)[:, -K - 1] for some in np.split(rows, 40))
        return np.concatenate([part.copy() for part in parts])

    least = _cached(f"kth-{len(x)}-{x[rows].sum():.6f}", kth)[:, None] - 1e-12
    return lambda found: float(np.mean(np.einsum("ij,ikj->ik", x[rows], x[found]) >= least))


def timed(work: Callable[[], Any], limit: float) -> tuple[float, Any]:
    """SIGALRM ends the process at the limit."""
    setitimer(ITIMER_REAL, limit)
    start, result = time.perf_counter(), work()
    setitimer(ITIMER_REAL, 0)
    return time.perf_counter() - start, result


def nn_descent(x: np.ndarray, limit: float) -> Iterator[Attempt]:
    from pynndescent import NNDescent

    def graph(rows: np.ndarray, count: int) -> np.ndarray:
        return NNDescent(rows, "dot", n_neighbors=count, n_jobs=-1).neighbor_graph[0][:, : K + 1]

    graph(x[:8192].copy(), 15)  # compiles
    for count in range(int(os.environ.get("FEWEST_NEIGHBOURS", "15")), 100, 5):
        seconds, found = timed(partial(graph, x, count), limit)
        yield f"{count} neighbours", seconds, without_self(found)[checked(x)]


def pipnn(x: np.ndarray, limit: float) -> Iterator[Attempt]:
    from pipnn import self_knn_graph

    for runs, beam in ((1, 16), (1, 32), (1, 64), (2, 64), (2, 128), (3, 128)):
        seconds, found = timed(partial(self_knn_graph, x, K, runs=runs, beam_L=beam), limit)
        yield f"{runs} runs, beam {beam}", seconds, found[0][checked(x), 1:]


def faiss_index(
    factory: str, knob: str, values: list[int], x: np.ndarray, limit: float
) -> Iterator[Attempt]:
    import faiss

    factory = factory.format(cells=int(np.sqrt(len(x))), more_cells=int(4 * np.sqrt(len(x))))
    index, rows = faiss.index_factory(x.shape[1], factory, faiss.METRIC_INNER_PRODUCT), checked(x)
    if knob == "nprobe":
        index.cp.max_points_per_centroid, index.cp.niter = 40, 5
    building, _ = timed(lambda: (index.train(x), index.add(x)), limit)
    asked = np.r_[rows, np.arange(TIMED_QUERIES - len(rows)) * (len(x) // TIMED_QUERIES)]
    for value in values:
        faiss.ParameterSpace().set_index_parameter(index, knob, value)
        seconds, (_, found) = timed(partial(index.search, x[asked], K + 1), limit)
        own = found[: len(rows)] == rows[:, None]
        own[:, -1] |= ~own.any(axis=1)
        seconds = building + seconds * len(x) / len(asked)
        yield f"{factory}, {knob} {value}", seconds, found[: len(rows)][~own].reshape(-1, K)


LADDER = [8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]
PEERS = [
    ("pynndescent", nn_descent),
    *(("FAISS", partial(faiss_index, f"HNSW{m}", "efSearch", LADDER)) for m in (16, 32)),
    *(
        ("FAISS", partial(faiss_index, f"IVF{{{cells}}},Flat", "nprobe", LADDER))
        for cells in ("cells", "more_cells")
    ),
    ("pipnn", pipnn),
]


def cheapest(attempts: Any, data: str, limit: float) -> tuple[str, float, float]:
    """The first setting that reaches the recall or is over the limit, its seconds and recall."""
    recall_of = recall_by(x := DATA[data]())
    for setting, seconds, found in attempts(unit(x, np.float32), limit):  # noqa: B007
        if (recall := recall_of(found)) >= RECALL or 0 < limit < seconds:
            break
    return setting, seconds, recall


def searched(x: np.ndarray, **options: Any) -> Any:
    import bregdask as bd

    return bd.nearest_neighbors(x, "cosine", K, **options)


def ours(make: Callable[[], np.ndarray], recall: float) -> tuple[float, float, float]:
    """Seconds, recall and megabytes."""
    x = make()
    searched(x[:60_000], recall=recall, strategy="ivf" if recall < 1 else "auto")  # compiles
    seconds, found = best_time(lambda: searched(x, recall=recall)["neighbor"].values[checked(x)])
    megabytes = peak_megabytes()
    return seconds, recall_by(x)(found), megabytes


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def peers(data: str, names: list[str]) -> None:
    (own, recall, _), best = apart(ours, DATA[data], RECALL), 0.0

    def show(name: str, seconds: float, recall: float, setting: str = "") -> None:
        print(
            f"  {name:16}{seconds:7.1f} s {seconds / own:5.1f}×  {recall:.3f}  {setting}",
            flush=True,
        )

    show("bregdask", own, recall)
    if "exact" in names:
        show("bregdask, exact", *apart(ours, DATA[data], 1)[:2])
    for name, attempts in (peer for peer in PEERS if peer[0] in names):
        try:
            setting, seconds, recall = apart(cheapest, attempts, data, best)
        except BrokenProcessPool:
            print(f"  {name:16}stopped at {best:.1f} s", flush=True)
            continue
        show(name, seconds, recall, setting)
        best = min(best or seconds, seconds) if recall >= RECALL else best


def growth() -> None:
    first = 0.0
    for rows in (200_000, 2_000_000):
        seconds, recall, megabytes = apart(ours, partial(passages, rows), RECALL)
        first, held = first or seconds, megabytes * 1e6 / (4 * 256 * rows)
        print(
            f"{rows:>9,} passages {seconds:6.1f} s {seconds / first:5.1f}×  recall {recall:.3f}  "
            f"{megabytes:,.0f} MB, {held:.1f} times the data"
        )


def intervals(data: str) -> None:
    x, held, recalls = DATA[data](), 0, []
    exact = searched(x)["neighbor"].values
    for seed in range(10):
        found = searched(x, recall=RECALL, seed=seed)
        recalls.append((found["neighbor"].values[:, :, None] == exact[:, None]).sum() / exact.size)
        held += bool(found["search_recall_low"] <= recalls[-1] <= found["search_recall_high"])
    print(f"  held in {held} runs of 10; true recall {min(recalls):.4f} to {max(recalls):.4f}")


def kernels(data: str) -> None:
    from bregdask._kernels.screens.choice import SETTING, available

    best = 0.0
    for name in available()[:2]:
        with mock.patch.dict(os.environ, {SETTING: name}):
            seconds, recall, _ = apart(ours, DATA[data], 1)
        best = best or seconds
        print(f"  {name:16}{seconds:7.1f} s {seconds / best:5.1f}×  {recall:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "growth", "intervals"])
    parser.add_argument("--data", nargs="+", default=list(DATA))
    parser.add_argument("--peers", nargs="+", default=["exact", *dict(PEERS)])
    parser.add_argument("--avx2", action="store_true", help="hold everyone to AVX2")
    arguments = parser.parse_args()
    os.environ.update(environment(arguments.avx2))
    beside = partial(peers, names=arguments.peers)
    for title, part in {"peers": beside, "intervals": intervals, "kernels": kernels}.items():
        for name in arguments.data if title in arguments.parts else []:
            print(f"{name}: {title}", flush=True)
            part(name)
    if "growth" in arguments.parts:
        growth()
