"""What is particular to the GPU. The tests that take `kernel` hold it to the oracle as well."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import processors
import pytest
import xarray as xr
from distributed import Client
from shapes import SHAPES, gaussian, tight_clusters

import bregdask as bd
from bregdask._errors import TransientError
from bregdask._kernels.blocks import make_block
from bregdask._kernels.close import pairs_within
from bregdask._kernels.metrics import Euclidean
from bregdask._kernels.screens import choice, cuda
from bregdask._runtime import cluster


@pytest.fixture
def gpu(monkeypatch):
    if choice.CUDA not in processors.runnable():
        pytest.skip("this machine has no GPU, or no CuPy")
    monkeypatch.setenv(choice.SETTING, choice.CUDA)


def on_the_cpu(monkeypatch, search):
    with monkeypatch.context() as patch:
        patch.delenv(choice.SETTING)
        return search()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("d", "k", "groups"), [(7, 1, 0), (64, 10, 3), (150, 500, 40)])
def test_many_tiles_give_the_bits_that_the_cpu_gives(gpu, monkeypatch, shape, d, k, groups):
    random = np.random.default_rng(d)
    x, labels = shape(random, 9000, d), random.integers(3, size=9000)
    features = bd.as_features(x, labels, groups=np.arange(9000) % groups if groups else None)

    def search():
        return bd.evaluate(features, "euclidean", k, block_rows=4700)

    xr.testing.assert_identical(search(), on_the_cpu(monkeypatch, search))


@pytest.mark.parametrize(("queries", "gallery"), [(1, 20_000), (5000, 12), (900, 7000)])
def test_queries_and_galleries_of_unlike_sizes(gpu, queries, gallery):
    x, y = (gaussian(np.random.default_rng(n), n, 21) for n in (queries, gallery))
    answer = oracle.rank(oracle.squared_distances(x, y), 9)
    oracle.assert_same(bd.nearest_neighbors(y, "euclidean", 9, x), answer)


def test_a_launch_that_overflows_its_list_loses_and_repeats_no_pair(gpu, monkeypatch):
    monkeypatch.setattr(cuda, "CAPACITY", 2**18)
    x = tight_clusters(np.random.default_rng(0), 3000, 5)
    distances = oracle.squared_distances(x, x)
    oracle.assert_same(bd.nearest_neighbors(x, "euclidean", 3), oracle.leave_one_out(distances, 3))
    codes = np.arange(len(x), dtype=np.int32)
    batches = pairs_within(Euclidean(), make_block(x, codes, codes), None, 1e-3)
    found = np.concatenate([np.minimum(i, j) * len(x) + np.maximum(i, j) for i, j, _ in batches])
    np.testing.assert_array_equal(np.sort(found), np.flatnonzero(np.triu(distances <= 1e-3, 1)))


def test_more_threads_than_streams_share_the_gpu(gpu):
    x = gaussian(np.random.default_rng(0), 2000, 30)
    answer = oracle.leave_one_out(oracle.squared_distances(x, x), 4)
    with ThreadPoolExecutor(20) as pool:
        for result in pool.map(lambda _: bd.nearest_neighbors(x, "euclidean", 4), range(20)):
            oracle.assert_same(result, answer)


def test_running_out_of_memory_is_explained_and_the_next_search_works(gpu):
    import cupy

    x, pool = gaussian(np.random.default_rng(0), 1000, 8), cupy.get_default_memory_pool()
    with cupy.cuda.using_allocator((small := cupy.cuda.MemoryPool()).malloc):
        small.set_limit(2**20)
        codes = np.arange(1000, dtype=np.int32)
        for _ in range(20):  # more often than there are streams to lose
            with pytest.raises(TransientError, match=r"ran out of memory. Blocks of 1,000 rows"):
                list(pairs_within(Euclidean(), make_block(x, codes, codes), None, 1.0))
    answer = oracle.leave_one_out(oracle.squared_distances(x, x), 1)
    oracle.assert_same(bd.nearest_neighbors(x, "euclidean"), answer)
    assert pool.used_bytes() == 0


def test_worker_processes_search_on_their_gpus(gpu, monkeypatch):
    monkeypatch.setattr(cluster, "visible_gpus", lambda: (cuda.visible_gpus() * 2)[:2])
    x = gaussian(np.random.default_rng(0), 3000, 30)
    with cluster._local_cluster() as local, Client(local) as client:
        result = bd.nearest_neighbors(x, "euclidean", 2, block_rows=300)
        assert list(client.run(lambda: cuda._gpu.cache_info().currsize).values()) == [1, 1]
    oracle.assert_same(result, oracle.leave_one_out(oracle.squared_distances(x, x), 2))


@pytest.mark.slow
def test_a_local_cluster_gives_each_gpu_a_worker(monkeypatch):
    monkeypatch.setenv(choice.SETTING, choice.CUDA)
    monkeypatch.setattr(cluster, "visible_gpus", lambda: ["3", "GPU-5f"])
    with cluster._local_cluster() as local, Client(local) as client:
        assert sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["3", "GPU-5f"]


def test_without_cupy_the_message_names_the_extra(monkeypatch):
    monkeypatch.setenv(choice.SETTING, "CUDA")
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(cuda, "_gpu", cuda._Gpu)
    with pytest.raises(bd.InputError, match=r"needs CuPy.*extra \[gpu\]"):
        bd.nearest_neighbors(np.eye(3))


def test_other_metrics_stay_on_the_cpu(monkeypatch):
    monkeypatch.setenv(choice.SETTING, choice.CUDA)
    monkeypatch.setitem(sys.modules, "cupy", None)
    x = np.random.default_rng(0).lognormal(size=(30, 3))
    answer = oracle.leave_one_out(oracle.divergences("entropy", x, x), 2)
    oracle.assert_same(bd.nearest_neighbors(x, "divergence-entropy", 2), answer)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="CUDA's compiler is not installed")
@pytest.mark.slow
def test_the_screen_uses_tensor_cores_and_the_rescoring_fuses_nothing(tmp_path):
    out = tmp_path / "cuda.ptx"
    subprocess.run(
        ["nvcc", "-arch=sm_80", "-ptx", *cuda.OPTIONS, cuda.SOURCE, "-o", out], check=True
    )
    kernels = {part.partition("(")[0]: part for part in out.read_text().split(".entry ")}
    assert kernels["screen"].count("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32") == 32
    # Only operations with an explicit rounding are safe from being fused later.
    assert "mul.rn.f64" in kernels["rescore"]
    assert not any(op in kernels["rescore"] for op in ("fma.rn.f64", "mul.f64", "add.f64"))
