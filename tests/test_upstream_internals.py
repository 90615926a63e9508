"""The private or undocumented parts of Dask, distributed, xarray and Zarr that bregdask relies on.

Each test uses the library alone, and its name gives the one module of ours to change if it fails.
"""

import json
import operator
import runpy
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import dask
import distributed
import numpy as np
import pytest
import xarray as xr
import zarr


def test_threads_needs_the_count_of_usable_cores():
    assert import_module("dask.system").CPU_COUNT >= 1


def test_resources_needs_the_limit_on_memory():
    alone = runpy.run_path(str(Path(distributed.__file__).with_name("system.py")))
    assert alone["MEMORY_LIMIT"] > 0


def test_graphs_needs_to_nest_a_delayed_task_in_another():
    graphs = import_module("dask.highlevelgraph").HighLevelGraph
    block = dask.delayed(operator.add)(dask.delayed(abs)(-2), 3)
    graph = dict(graphs.merge(block.__dask_graph__()))
    outer = {("write", 0): (operator.mul, graph[block.key], 10)}
    needed, _ = import_module("dask.optimization").cull(graph | outer, list(outer))
    assert block.key not in needed
    compute = import_module("dask.base").get_scheduler(collections=[block])
    assert list(compute(graphs.from_collections("write", needed), list(outer))) == [50]


def test_graphs_needs_to_make_a_delayed_from_tasks_and_aliases():
    spec, graphs = import_module("dask.task_spec"), import_module("dask.highlevelgraph")
    first = dask.delayed(abs)(-2)
    layer = {"a": spec.Task("a", pow, spec.TaskRef(first.key), 3), "b": spec.Alias("b", "a")}
    graph = graphs.HighLevelGraph.from_collections("b", layer, [first])
    assert import_module("dask.delayed").Delayed("b", graph).compute() == 8


def test_rows_needs_to_know_whether_a_variable_is_loaded(tmp_path):
    xr.Dataset({"x": ("n", [1.0])}).to_zarr(tmp_path, consolidated=False)
    lazy = xr.open_zarr(tmp_path, chunks=None, consolidated=False).variables["x"]
    assert (lazy._in_memory, lazy.compute()._in_memory) == (False, True)


def test_progress_needs_the_state_that_the_local_scheduler_gives_a_callback():
    counts = []

    def after_task(key, result, graph, state, worker):
        counts.append([len(state[name]) for name in ("waiting", "ready", "running", "finished")])

    with import_module("dask.callbacks").Callback(posttask=after_task):
        dask.compute(dask.delayed(abs)(-1), dask.delayed(abs)(-2), scheduler="sync")
    assert [(sum(count), count[-1]) for count in counts] == [(2, 1), (2, 2)]


def test_matrix_needs_the_wrappers_that_make_an_array_lazy_and_writable():
    indexing, read = import_module("xarray.core.indexing"), []

    class Ones(xr.backends.BackendArray):
        shape, dtype = (9,), np.dtype(float)

        def __getitem__(self, key):
            read.append(key.tuple)
            return np.ones(9)[key.tuple]

    lazy = xr.DataArray(indexing.CopyOnWriteArray(indexing.LazilyIndexedArray(Ones())))
    assert lazy[2:4].values.tolist() == [1, 1]
    assert read == [(slice(2, 4, 1),)]


def test_faults_needs_the_errors_of_a_lost_cluster():
    assert import_module("distributed.client").ClosedClientError.__name__ == "ClosedClientError"
    assert import_module("distributed.comm").CommClosedError.__name__ == "CommClosedError"
    worker = SimpleNamespace(address="tcp://127.0.0.1:1")
    assert distributed.KilledWorker("task", worker, 3).last_worker is worker


class RecordingClient(distributed.Client):
    def start(self, **options):
        self.calls = ["start"]
        super().start(**options)

    def get(self, *args, **options):
        self.calls.append("get")
        return super().get(*args, **options)


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        RecordingClient(cluster, set_as_default=False) as client,
    ):
        yield client


def test_cluster_needs_a_client_to_connect_through_start_and_compute_through_get(client):
    with client.as_current(), dask.config.set(scheduler="dask.distributed"):
        assert dask.delayed(abs)(-1).compute() == 1
    assert client.calls == ["start", "get"]


def test_cluster_needs_the_status_of_the_client_and_of_each_worker(client):
    assert client.status == "running"
    state = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=60)
    [(name, worker)] = state["workers"].items()
    assert worker["last_seen"] > 0
    assert client.sync(client.scheduler.ncores_running) == {name: 1}


def test_watch_needs_the_schedulers_view_of_a_workers_tasks(client):
    def view(dask_scheduler):
        [worker] = dask_scheduler.workers.values()
        [task] = worker.processing
        return [each.client_key for each in task.who_wants], set(task.dependents)

    began, release = distributed.Event(client=client), distributed.Event(client=client)
    held = client.submit(lambda: (began.set(), release.wait()))
    began.wait()
    try:
        assert client.run_on_scheduler(view) == ([client.id], set())
    finally:
        release.set()
    held.result()


def test_resources_needs_the_threads_and_memory_of_each_worker(client):
    [worker] = client.scheduler_info(n_workers=-1)["workers"].values()
    assert worker["nthreads"] == 1
    assert worker["memory_limit"] > 0


def test_store_needs_a_wrapper_to_hold_its_store_and_see_each_chunk_read(tmp_path):
    read = []

    class Wrapper(zarr.storage.WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            read.append((key, byte_range))
            return await super().get(key, prototype, byte_range)

    zarr.create_array(tmp_path, name="x", data=np.ones(4), chunks=(2,))
    store = Wrapper(zarr.storage.LocalStore(tmp_path, read_only=True))
    zarr.open_array(store, path="x", mode="r")[:]
    assert {("x/c/0", None), ("x/c/1", None)} <= set(read)
    assert str(tmp_path) in str(store._store)


def test_output_needs_the_layout_of_consolidated_metadata(tmp_path):
    zarr.open_group(tmp_path, mode="w").create_array("x", data=np.ones(4), chunks=(2,))
    with pytest.warns(UserWarning, match="^Consolidated metadata"):  # which store.finish hides
        zarr.consolidate_metadata(tmp_path)
    root = json.loads((tmp_path / "zarr.json").read_text())
    array = root["consolidated_metadata"]["metadata"]["x"]
    assert (array["shape"], array["chunk_grid"]["configuration"]["chunk_shape"]) == ([4], [2])
