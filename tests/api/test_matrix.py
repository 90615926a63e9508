"""Dense `pairwise` is lazy, is computed whole without a second copy, and resumes as a job."""

import pickle
import tracemalloc

import dask
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import bregdask as bd
from bregdask._metrics.measure import Measure

X = np.random.default_rng(0).normal(size=(230, 6))
DISTANCES = cdist(X, X)


def matrix(**options):
    return bd.pairwise(X, measure="euclidean", **{"block_rows": 50} | options)


class Blocks:
    """Counts the blocks that are scored, and interrupts the run after `most`."""

    def __init__(self, monkeypatch):
        self.scored, self.most, dense = [], None, Measure.dense

        def counted(*arguments):
            if self.most is not None and len(self.scored) >= self.most:
                raise KeyboardInterrupt
            self.scored.append(None)
            return dense(*arguments)

        monkeypatch.setattr(Measure, "dense", counted)


@pytest.fixture
def blocks(monkeypatch):
    with dask.config.set(scheduler="synchronous"):
        yield Blocks(monkeypatch)


@pytest.mark.parametrize("measure", ["cosine", "euclidean", "manhattan"])
@pytest.mark.parametrize("whole", [np.asarray, lambda a: a.compute().data, lambda a: a.load().data])
def test_the_matrix_is_held_once(measure, whole):
    x = np.random.default_rng(0).normal(size=(3000, 4))
    bd.pairwise(x[:300], measure=measure, block_rows=200).load()  # compiling takes memory too
    lazy = bd.pairwise(x, measure=measure, block_rows=200)
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=2):
            scores = whole(lazy)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * scores.nbytes
    expected = cdist(x, x, measure.replace("manhattan", "cityblock"))
    np.testing.assert_allclose(1 - scores if measure == "cosine" else scores, expected, atol=1e-10)


def test_only_the_blocks_that_are_needed_are_scored(blocks):
    lazy = matrix()
    assert blocks.scored == []
    np.testing.assert_allclose(lazy[200:, :40], DISTANCES[200:, :40])
    assert len(blocks.scored) == 1
    np.testing.assert_allclose(lazy.values, DISTANCES)
    assert len(blocks.scored) == 1 + 15  # on and above the diagonal


def test_an_asymmetric_measure_is_not_mirrored():
    x = np.exp(X[:60])
    expected = (x[:, None] * np.log(x[:, None] / x) - x[:, None] + x).sum(axis=2)
    found = bd.pairwise(x, measure="divergence-entropy", block_rows=25).values
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_each_computation_has_an_array_of_its_own():
    lazy = matrix()
    for source in (lazy, lazy.persist(), matrix(block_rows=None).persist()):
        source.values[:] = -1
        np.testing.assert_allclose(source.values, DISTANCES)


@pytest.fixture(params=["fits", "exceeds the memory"])
def either_size(request, monkeypatch):
    if request.param != "fits":
        monkeypatch.setattr("bregdask._protocols.matrix.usable_memory", lambda: 1000)
    assert (matrix().chunks is None) == (request.param == "fits")


@pytest.mark.parametrize(
    "key",
    [
        np.s_[7, 100],
        np.s_[-1],
        np.s_[::-1],
        np.s_[::3, 220:10:-7],
        np.s_[[229, 0, 0]],
        np.s_[3, [9, 2]],
        np.s_[X[:, 0] > 0, :5],
        np.s_[5:5],
    ],
)
def test_any_index_gives_what_numpy_gives(either_size, key):
    np.testing.assert_allclose(matrix()[key].values, DISTANCES[key], strict=True)


def test_rows_far_apart_do_not_score_the_blocks_between(blocks):
    np.testing.assert_allclose(matrix()[[0, 229], :9], DISTANCES[[0, 229], :9])
    assert len(blocks.scored) == 2


def test_it_behaves_as_any_lazy_array(either_size):
    lazy = matrix()
    whole, sums, other = dask.compute(lazy.data, lazy.data.sum(axis=0), matrix(other=X[:70]).data)
    np.testing.assert_allclose(whole, DISTANCES)
    np.testing.assert_allclose(sums, DISTANCES.sum(axis=0))
    np.testing.assert_allclose(other, DISTANCES[:, :70])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(lazy)), DISTANCES)
    np.testing.assert_allclose(lazy.chunk(100).max("other"), DISTANCES.max(axis=1))
    np.testing.assert_allclose(lazy.copy(), DISTANCES)
    lazy[0, 100] = -1
    assert lazy.values[0, 100] == -1
    assert lazy.values[100, 0] == pytest.approx(DISTANCES[100, 0])


@pytest.mark.slow
def test_workers_in_other_processes_give_the_same_matrix():
    from distributed import Client

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=2, **loopback):
        np.testing.assert_allclose(matrix().values, DISTANCES)


def interrupted(blocks, out, **options):
    blocks.most = 12
    with pytest.raises(KeyboardInterrupt):
        matrix(out=out, **options)
    blocks.scored, blocks.most = [], None
    return sorted(out.glob("_work/job-*/result-*/score/c/*/*"))


def test_a_job_keeps_its_sound_chunks_and_makes_the_others(blocks, tmp_path):
    chunks = interrupted(blocks, out := tmp_path / "scores.zarr")
    assert len(chunks) > 3
    chunks[0].write_bytes(chunks[0].read_bytes()[:-9])
    chunks[1].write_bytes(b"")
    chunks[2].with_suffix(".1234.partial").write_bytes(b"half a chunk")

    np.testing.assert_allclose(matrix(out=out), DISTANCES)
    assert len(blocks.scored) == 25 - len(chunks) + 2
    assert len(list(out.glob("score/c/*/*"))) == 25
    assert not (out / "_work").exists()


def test_a_job_with_other_blocks_starts_again(blocks, tmp_path):
    interrupted(blocks, out := tmp_path / "scores.zarr")
    np.testing.assert_allclose(matrix(out=out, block_rows=60), DISTANCES)
    assert len(blocks.scored) == 16


def test_a_chunk_of_zeros_is_stored(tmp_path):
    stored = bd.pairwise(
        np.ones((9, 2)), measure="euclidean", block_rows=4, out=tmp_path / "z.zarr"
    )
    np.testing.assert_array_equal(stored, np.zeros((9, 9)))
