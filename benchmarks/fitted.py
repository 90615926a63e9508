"""A fitted classifier on the flights beside scikit-learn's, for one query and for many.

    python benchmarks/fitted.py [--queries N ...] [--brute]

The class is whether a flight arrived later than the average one, and the queries are flights that
the gallery lacks. scikit-learn's best time counts, over its trees and over one job or all cores.
Its brute force is far slower here, and is only run on request.
"""

import argparse
import time
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from sklearn import neighbors
from workloads import FLIGHT_COLUMNS, flights

from bregdask.sklearn import KNeighborsClassifier

K = 10
HELD_OUT = 10_000
SECONDS = 1.0  # for which each contender is timed, if one call takes less


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    """The seconds on the clock and on the CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    call(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu


def predicting(classifier: Any, queries: np.ndarray, count: int) -> tuple[float, float]:
    """The median times of a call, with other queries each time as far as there are any."""
    classifier.predict(queries[:1])
    times: list[tuple[float, float]] = []
    while sum(wall for wall, _ in times) < SECONDS:
        start = len(times) * count % (len(queries) - count + 1)
        times.append(timed(classifier.predict, queries[start : start + count]))
    return tuple(np.median(times, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--queries", type=int, nargs="+", default=[1, HELD_OUT])
    parser.add_argument("--brute", action="store_true")
    options = parser.parse_args()
    x = np.random.default_rng(0).permutation(flights(327_346, len(FLIGHT_COLUMNS)))
    held_out = max(HELD_OUT, *options.queries)
    queries, reference = x[:held_out], x[held_out:]
    late = reference[:, FLIGHT_COLUMNS.index("arr_delay")] > 0

    ours = KNeighborsClassifier(K)
    ours.fit(reference[:5000], late[:5000]).predict(queries)  # compiles the kernels
    algorithms = ["kd_tree", "ball_tree", *["brute"] * options.brute]
    peers = {name: neighbors.KNeighborsClassifier(K, algorithm=name) for name in algorithms}
    for name, classifier in ({"bregdask": ours} | peers).items():
        print(
            f"fit {len(reference):,} rows: {name} {timed(classifier.fit, reference, late)[0]:.2f} s"
        )
    expected = peers["kd_tree"].kneighbors(queries[:1000])[0]
    np.testing.assert_allclose(ours.kneighbors(queries[:1000])[0], expected, rtol=1e-12)

    for count in options.queries:
        wall, cpu = predicting(ours, queries, count)
        # A contender that is far behind on a few queries is not given the many.
        trials = {
            (name, jobs): predicting(peers[name].set_params(n_jobs=jobs), queries, min(count, 200))
            for name, jobs in product(peers, (1, -1))
        }
        best = min(trials, key=trials.__getitem__)[0]
        theirs = {
            jobs: predicting(peers[best].set_params(n_jobs=jobs), queries, count)
            for jobs in (1, -1)
        }
        jobs = min(theirs, key=theirs.__getitem__)
        print(
            f"predict {count:,}: bregdask {wall * 1e3:.2f} ms, {best} with n_jobs={jobs} "
            f"{theirs[jobs][0] * 1e3:.2f} ms, {theirs[jobs][0] / wall:.2f}× "
            f"({theirs[jobs][1] / cpu:.2f}× by CPU time)"
        )


if __name__ == "__main__":
    main()
