"""The peers, each with the settings worth trying. They get float32 vectors ready made.

A search takes the queries, the gallery, k and whether query i is gallery row i, and returns the
neighbours by Euclidean distance. It builds its own index, if it has one, and uses every core.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

Search = Callable[[np.ndarray, np.ndarray, int, bool], np.ndarray]


def without_self(found: np.ndarray) -> np.ndarray:
    """From k + 1 neighbours, drop the row itself or else the last."""
    own = found == np.arange(len(found))[:, None]
    own[:, -1] |= ~own.any(axis=1)
    return found[~own].reshape(len(found), -1)


def _faiss(
    metric: str,
    tile: tuple[int, int],
    queries: np.ndarray,
    reference: np.ndarray,
    k: int,
    loo: bool,
) -> np.ndarray:
    import faiss

    faiss.cvar.distance_compute_blas_query_bs, faiss.cvar.distance_compute_blas_database_bs = tile
    index = getattr(faiss, f"IndexFlat{metric}")(reference.shape[1])
    index.add(reference)
    found = index.search(queries, k + loo)[1]
    return without_self(found) if loo else found


def _hnsw(queries: np.ndarray, reference: np.ndarray, k: int, loo: bool) -> np.ndarray:
    import faiss

    index = faiss.IndexHNSWFlat(reference.shape[1], 16)
    index.hnsw.efConstruction, index.hnsw.efSearch = 40, 32
    index.add(reference)
    found = index.search(queries, k + loo)[1]
    return without_self(found) if loo else found


def _nn_descent(queries: np.ndarray, reference: np.ndarray, k: int, loo: bool) -> np.ndarray:
    from pynndescent import NNDescent

    index = NNDescent(reference, n_neighbors=max(15, k + loo), n_jobs=-1)
    if loo:
        return without_self(index.neighbor_graph[0][: len(queries), : k + 1])
    return index.query(queries, k)[0]


def _scipy(leaf: int, queries: np.ndarray, reference: np.ndarray, k: int, loo: bool) -> np.ndarray:
    from scipy.spatial import KDTree

    tree = KDTree(reference, leaf, balanced_tree=False)  # splits at midpoints build sooner
    found = tree.query(queries, k + loo, workers=-1)[1].reshape(len(queries), -1)
    return without_self(found) if loo else found


def _pykdtree(
    leaf: int, queries: np.ndarray, reference: np.ndarray, k: int, loo: bool
) -> np.ndarray:
    from pykdtree.kdtree import KDTree

    found = KDTree(reference, leaf).query(queries, k + loo)[1].reshape(len(queries), -1)
    return without_self(found) if loo else found


def _sklearn(
    chunk: int, queries: np.ndarray, reference: np.ndarray, k: int, loo: bool
) -> np.ndarray:
    from sklearn import config_context
    from sklearn.neighbors import NearestNeighbors

    with config_context(pairwise_dist_chunk_size=chunk, assume_finite=True):
        model = NearestNeighbors(n_neighbors=k + loo, algorithm="brute", n_jobs=-1).fit(reference)
        found = model.kneighbors(queries, return_distance=False)
    return without_self(found) if loo else found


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
    tile: tuple[int, int], queries: np.ndarray, reference: np.ndarray, k: int, loo: bool
) -> np.ndarray:
    """One thread for each core, each multiplying into its own reused tile."""
    height, width = tile

    def block(start: int) -> np.ndarray:
        rows = queries[start : start + height]
        room, columns, values = np.empty(len(rows) * width, np.float32), [], []
        for first in range(0, len(reference), width):
            part = reference[first : first + width]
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


def _with_norms(
    search: Search, queries: np.ndarray, reference: np.ndarray, k: int, loo: bool
) -> np.ndarray:
    """Rank by distance with inner products: the nearest g has the highest <q, g> - |g|² / 2."""
    queries = np.column_stack([queries, np.ones(len(queries), np.float32)])
    reference = np.column_stack([reference, np.einsum("ij,ij->i", reference, reference) / -2])
    return search(queries, reference, k, loo)


def settings_of(name: str, equal_norms: bool) -> dict[str, Search]:
    """Inner products alone rank as distances do only if the gallery's norms are all the same."""
    return {
        setting: search
        if equal_norms or not (name == "NumPy" or setting.startswith("IP"))
        else partial(_with_norms, search)
        for setting, search in PEERS[name].items()
    }


PEERS: dict[str, dict[str, Search]] = {
    "FAISS": {
        f"{metric} {tile}": partial(_faiss, metric, tile)
        for metric in ("IP", "L2")
        for tile in ((4096, 1024), (1024, 1024), (512, 4096), (256, 1024))
    },
    "scikit-learn": {f"chunk {n}": partial(_sklearn, n) for n in (128, 256, 512, 1024)},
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
    "pykdtree": {f"leaves of {leaf}": partial(_pykdtree, leaf) for leaf in (16, 32, 64)},
    "SciPy": {f"leaves of {leaf}": partial(_scipy, leaf) for leaf in (16, 32, 64)},
    "HNSW": {"M 16, efConstruction 40, efSearch 32": _hnsw},
    "NN-descent": {"15 neighbours": _nn_descent},
}
