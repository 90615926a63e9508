"""The peers, each with the settings worth trying. They get float32 vectors ready made.

Every gallery vector has the same norm, so inner product and distance rank alike. A search takes
the queries, the gallery, k and whether query i is gallery row i, and returns the neighbours.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

Search = Callable[[np.ndarray, np.ndarray, int, bool], np.ndarray]


def _without_self(found: np.ndarray) -> np.ndarray:
    """From k + 1 neighbours, drop the row itself or else the last."""
    own = found == np.arange(len(found))[:, None]
    own[:, -1] |= ~own.any(axis=1)
    return found[~own].reshape(len(found), -1)


def _faiss(
    metric: str, tile: tuple[int, int], queries: np.ndarray, gallery: np.ndarray, k: int, loo: bool
) -> np.ndarray:
    import faiss

    faiss.cvar.distance_compute_blas_query_bs, faiss.cvar.distance_compute_blas_database_bs = tile
    index = getattr(faiss, f"IndexFlat{metric}")(gallery.shape[1])
    index.add(gallery)
    found = index.search(queries, k + loo)[1]
    return _without_self(found) if loo else found


def _sklearn(
    algorithm: str, chunk: int, queries: np.ndarray, gallery: np.ndarray, k: int, loo: bool
) -> np.ndarray:
    from sklearn import config_context
    from sklearn.neighbors import NearestNeighbors

    with config_context(pairwise_dist_chunk_size=chunk, assume_finite=True):
        model = NearestNeighbors(n_neighbors=k + loo, algorithm=algorithm, n_jobs=-1).fit(gallery)
        found = model.kneighbors(queries, return_distance=False)
    return _without_self(found) if loo else found


def _top(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's k highest. They lie in the k stripes with the highest maxima."""
    if k == 1:
        return scores.argmax(axis=1)[:, None]
    rows, width = scores.shape
    if width % 32 or width < 64 * k:
        return np.argpartition(scores, -min(k, width), axis=1)[:, -k:]
    stripes = _top(scores.reshape(rows, 32, -1).max(axis=1), k)
    columns = (stripes[:, :, None] + np.arange(0, width, width // 32)).reshape(rows, -1)
    best = np.argpartition(np.take_along_axis(scores, columns, 1), -k, axis=1)[:, -k:]
    return np.take_along_axis(columns, best, 1)


def _numpy(
    tile: tuple[int, int], queries: np.ndarray, gallery: np.ndarray, k: int, loo: bool
) -> np.ndarray:
    """One thread for each core, each multiplying into its own reused tile."""
    height, width = tile

    def block(start: int) -> np.ndarray:
        rows = queries[start : start + height]
        room, columns, values = np.empty(len(rows) * width, np.float32), [], []
        for first in range(0, len(gallery), width):
            part = gallery[first : first + width]
            scores = np.matmul(
                rows, part.T, out=room[: len(rows) * len(part)].reshape(len(rows), -1)
            )
            if loo:
                own = np.arange(max(start, first), min(start + len(rows), first + len(part)))
                scores[own - start, own - first] = -np.inf
            top = _top(scores, k)
            columns.append(top + first)
            values.append(np.take_along_axis(scores, top, 1))
        order = np.argsort(-np.hstack(values), axis=1)[:, :k]
        return np.take_along_axis(np.hstack(columns), order, 1)

    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.vstack(list(pool.map(block, range(0, len(queries), height))))


PEERS: dict[str, dict[str, Search]] = {
    "FAISS": {
        f"{metric} {tile}": partial(_faiss, metric, tile)
        for metric in ("IP", "L2")
        for tile in ((4096, 1024), (1024, 1024), (512, 4096), (256, 1024))
    },
    "scikit-learn": {f"chunk {n}": partial(_sklearn, "brute", n) for n in (128, 256, 512, 1024)},
    "NumPy": {
        str(tile): partial(_numpy, tile)
        for tile in (
            (128, 1024),
            (256, 2048),
            (1024, 2048),
            (128, 16384),
            (512, 8192),
            (256, 65536),
        )
    },
    "k-d tree": {"scikit-learn": partial(_sklearn, "kd_tree", 256)},
}
