"""Every place where the tests of the runtime and of the flows reach inside bregdask."""

# ruff: noqa: F401
from functools import wraps
from pkgutil import resolve_name
from types import SimpleNamespace
from unittest import mock

import typer

from bregdask._api import COMMANDS
from bregdask._options import Running
from bregdask._runtime import runner
from bregdask._runtime.cluster import connect
from bregdask._runtime.cluster.watch import watching
from bregdask._runtime.cluster.workers import WorkerChecks
from bregdask._runtime.faults import retried
from bregdask._runtime.job import Outcome
from bregdask._runtime.output.blocks import DamagedBlockError, read_block, write_block
from bregdask._runtime.output.checkpoints import StoredCheckpoints
from bregdask._runtime.output.lease import Lease
from bregdask._runtime.progress import ProgressBar
from bregdask._store.schema import KINDS
from bregdask._tasks.digests import Digests
from bregdask._tasks.resources import Resources
from bregdask_flows._cli import application, terminal

# Limits that a test shrinks, and steps at which it counts, waits or injects a fault.
PLACES = {
    "batch_bytes": "bregdask._data.formats.rows:BATCH_BYTES",
    "text_block_bytes": "bregdask._data.formats.text.lines:BLOCK",
    "chunk_rows": "bregdask._store.store:CHUNK_ROWS",
    "chunk_bytes": "bregdask._store.store:CHUNK_BYTES",
    "ingest_chunk_bytes": "bregdask._data.ingest.appender:CHUNK_BYTES",
    "chunk_images": "bregdask._preprocess.textures.folder:_CHUNK_IMAGES",
    "max_rows": "bregdask._data.ingest.ingestion:MAX_ROWS",
    "max_dense_blocks": "bregdask._api.pairwise:MAX_DENSE_BLOCKS",
    "seconds_between_saves": "bregdask._data.ingest.checkpoint:SECONDS_BETWEEN_SAVES",
    "round_seconds": "bregdask._neighbors.brute.rounds:ROUND_SECONDS",
    "heartbeat_seconds": "bregdask._runtime.output.lease:HEARTBEAT_SECONDS",
    "retry_pauses": "bregdask._runtime.faults:RETRY_PAUSES",
    "outage_seconds": "bregdask._runtime.faults:OUTAGE_SECONDS",
    "await_storage": "bregdask._runtime.faults:_is_back",
    "stamp_file": "bregdask._data.formats.changes:stamp",
    "hash_files": "bregdask._data.formats.changes:hash_files",
    "hash_new_files": "bregdask._runtime.recurring.new_files:hash_files",
    "hash_chunk": "bregdask._tasks.digests:_digest",
    "ingest": "bregdask._runtime.work:ingest",
    "ingest_batch": "bregdask._data.ingest.ingestion:Ingestion.add",
    "read_from_store": "bregdask._store.store:CheckedStore.get",
    "search_blocks": "bregdask._neighbors.brute.nearest:search_pair",
    "save_checkpoint": "bregdask._runtime.output.checkpoints:StoredCheckpoints.save",
    "write_chunk": "bregdask._store.resumable:_write",
    "write_result": "bregdask._store.store:write_dataset",
    "write_root": "bregdask._runtime.output:Output._write_root",
    "move_array": "bregdask._store.paths:rename_or_copy",
    "remove": "bregdask._store.paths:remove",
    "sync_file": "os:fsync",
    "run_job": "bregdask._runtime.runner:run",
    "run_new_files": "bregdask._runtime.recurring.new_files:run",
    "serve_jobs": "bregdask_flows._prefect.serve:serve_jobs",
    "silent_seconds": "bregdask._runtime.cluster.workers:SILENT_SECONDS",
    "answer_seconds": "bregdask._runtime.cluster.workers:ANSWER_SECONDS",
    "watch_workers": "bregdask._runtime.cluster.remote:watching",
    "fetch_block": "bregdask._runtime.output.blocks:_read",
    "most_copies": "bregdask._store.copies:_MOST_FILES",
    "start_prefect": "bregdask_flows._cli.computing:run_flow",
    "command_monitor": "bregdask_flows._cli.computing:ProgressBar",
    "function_monitor": "bregdask._runtime.progress:ProgressBar",
    "silent_progress": "bregdask._monitor:Monitor.progress",
}


def replace(patch, **values):
    """Give each named place another value. `patch` is a `pytest.MonkeyPatch`."""
    for name, value in values.items():
        module, _, path = PLACES[name].partition(":")
        owner, _, attribute = path.rpartition(".")
        patch.setattr(resolve_name(f"{module}:{owner}"), attribute, value)


def wrap(patch, name, wrapper):
    """Have a step call `wrapper` instead, with the real step before its own arguments."""
    real = resolve_name(PLACES[name])

    @wraps(real)  # Dask passes `block_id` only to a function whose signature has it.
    def step(*args, **kwargs):
        return wrapper(real, *args, **kwargs)

    replace(patch, **{name: step})


def after(patch, name, act):
    """Call `act` with a step's positional arguments, each time that the step returns."""

    def wrapper(real, *args, **kwargs):
        result = real(*args, **kwargs)
        act(*args)
        return result

    wrap(patch, name, wrapper)


def without_cluster(patch, instead):
    """Jobs call this where they would begin to compute."""
    defaults = runner.run.__kwdefaults__ | {"cluster": lambda *_: instead()}
    patch.setattr(runner.run, "__kwdefaults__", defaults)


def declared(job):
    """A job's options as its command holds them: validated, and with their defaults."""
    return COMMANDS[job.command](**job.options)


def run_as_flow(job, monitor, **how):
    """What a flow does with parameters such as `dated`, without the seconds that Prefect takes."""
    return declared(job).run(monitor, **how)


def check_as_served(job, *, only_new):
    declared(job).preflight_dated(only_new, [])


def unchanged(job, url):
    """Whether a recurring job would take this store for its own."""
    return runner.unchanged(declared(job), str(url))


def lease_on(out):
    return Lease(f"{out}/_work/claims", str(out))


def checkpoints_at(folder, guard=lambda: None):
    return StoredCheckpoints(str(folder), guard)


def own_threads(out):
    """Where a command computes if it is given no scheduler."""
    return connect(Running(out=str(out)), [], lambda fraction: None)


def compiling_on_a_worker():
    """A task that compiles a kernel, as if the cache were empty."""

    def work():
        import bregdask._tasks.graphs
        from bregdask._kernels import cache, jit, ties

        def nothing(*_):
            pass

        with mock.patch.multiple(cache.Cache, _quiet_until=0, _load=nothing, save_overload=nothing):
            return jit.kernel(ties.lowest_tied.py_func)(1.0)

    return work


def tasks_by_round(patch, folder, rows, queries, few):
    """Of a search whose cluster grows from 1 thread to 100, and the number of tasks planned."""
    from bregdask._neighbors.brute.rounds import Rounds
    from bregdask._neighbors.plan import Plan
    from bregdask._tasks.context import Context

    sizes = []
    patch.setattr(Resources, "current", lambda: Resources(100 if sizes else 1, 10**10, 1))
    plan = Plan(rows, queries, 1, 1, True, block_rows=1, threads=1)
    search = SimpleNamespace(tag="x", context=Context(checkpoints_at(folder)), pair_cycles=10)
    Rounds(search, plan, few=few).run(lambda step: sizes.append(len(step.pairs)))
    return sizes, plan.tasks


def command_tree():
    """The command line as Typer parses it."""
    return typer.main.get_command(application())


def stage_on_console(patch, console, name, work):
    """Run `work(progress)` as a stage of a command whose standard error is this console."""
    patch.setattr(terminal, "console", console)
    bar = ProgressBar(console)
    with terminal.printed_log():
        bar.stage(name, lambda: work(bar.progress))


def load_jobs(path):
    from bregdask_flows._prefect.jobs_file import load

    return load(path)


def deployment_of(served):
    from bregdask_flows._prefect.serve import _deployment

    return _deployment(served)
