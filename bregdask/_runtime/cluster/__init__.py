"""The Dask cluster of a run: started here, or someone else's and checked before any work."""

import asyncio
import logging
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import dask
from distributed import Client, Future, LocalCluster, futures_of

from bregdask._errors import InputError, TransientError, option
from bregdask._options import Running
from bregdask._runtime.cluster.compatibility import require_same_versions
from bregdask._runtime.faults import RESUME, UnfitClusterError
from bregdask._store import paths
from bregdask._tasks.resources import CPU_COUNT

TICK_SECONDS = 0.5
ANSWER_SECONDS = 5.0
SILENT_SECONDS = 30.0  # the least that counts as frozen: a first import holds a worker up too
_SETTINGS = {
    # A default client would set this, and leave it behind if it failed to connect.
    "scheduler": "dask.distributed",
    # A graph carries a few bytes for each row, which is nothing that a user could change.
    "distributed.admin.large-graph-warning-threshold": "10GB",
}

logger = logging.getLogger("bregdask")


class WatchedClient(Client):
    """Reports each graph's progress, and does not wait for ever on a cluster without workers."""

    report: Callable[[float], None]
    worker_checks: "WorkerChecks | None" = None

    def start(self, **kwargs: Any) -> None:
        """One that failed would be closed by the garbage collector, which can stall the next."""
        try:
            super().start(**kwargs)
        except BaseException:
            self.close()
            raise

    def get(self, *args: Any, **kwargs: Any) -> Any:
        results = super().get(*args, **kwargs | {"sync": False})
        futures = futures_of(results)
        try:
            self._watch(futures)
            if self.worker_checks:
                self.worker_checks.review()
            return self.gather(results)
        finally:
            for future in futures:
                future.release()

    def scheduler_info(self, *args: Any, **kwargs: Any) -> Any:
        """Blocks are planned from this, so it waits until there are workers to plan for."""
        if self.worker_checks:
            self.worker_checks.await_workers()
        return super().scheduler_info(*args, **kwargs)

    def _watch(self, futures: Sequence[Future]) -> None:
        """Return when all are done or one has failed."""
        tick = time.monotonic() + TICK_SECONDS
        for future in futures:
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(timeout=TICK_SECONDS)
                if time.monotonic() < tick:
                    continue
                states = [each.status for each in futures]
                if {"error", "cancelled"} & set(states):
                    return
                self.report(states.count("finished") / len(states))
                if self.worker_checks:
                    self.worker_checks.review()
                tick = time.monotonic() + TICK_SECONDS


class WorkerChecks:
    """The workers of someone else's cluster. Each is checked once, when it is first seen."""

    def __init__(self, client: Client, job: Running, needed: Sequence[str]) -> None:
        self._client, self._job, self._needed = client, job, needed
        self._checked: set[str] = set()
        self._deadline: float | None = None

    def await_workers(self) -> None:
        if self.review():
            return
        # An adaptive cluster starts workers only when a task is waiting.
        request = self._client.submit(int, pure=False)
        try:
            while not self.review():
                time.sleep(TICK_SECONDS / 5)
        finally:
            request.release()

    def review(self) -> bool:
        """Whether there are workers. Raises if one is unfit, or there were none for too long."""
        state = self._checked_state()
        workers = _running(state)
        if workers:
            self._deadline = None
        elif self._deadline is None:
            self._deadline = time.monotonic() + self._job.wait
        elif time.monotonic() > self._deadline:
            remedy = f"Start some with `dask worker {self._job.scheduler}`, or give a longer "
            remedy += option("wait")
            if state["workers"]:
                remedy = "All have paused for lack of memory. Restart them, or give them more"
            raise TransientError(
                f"The Dask scheduler at {self._job.scheduler} has had no workers to run tasks for "
                f"{self._job.wait:g} s. {remedy}. {RESUME}"
            )
        return bool(workers)

    def _checked_state(self) -> dict[str, Any]:
        """The scheduler's account of its workers, once each has answered or been dropped."""
        deadline = time.monotonic() + max(self._job.wait, SILENT_SECONDS)
        asked: set[str] = set()
        while True:
            if self._client.status != "running":
                raise TransientError(
                    f"The connection to the Dask scheduler at {self._job.scheduler} was lost. "
                    f"{RESUME}"
                )
            try:
                state = self._client.sync(
                    self._client.scheduler.identity, n_workers=-1, callback_timeout=ANSWER_SECONDS
                )
            except OSError:  # Busy, frozen or gone. If it is gone, the client's status will say so.
                if time.monotonic() > deadline:
                    raise _frozen(f"The Dask scheduler at {self._job.scheduler}") from None
                time.sleep(TICK_SECONDS / 5)
                continue
            new = _running(state) - self._checked
            if asked and asked <= new and time.monotonic() > deadline:
                quietest = min(asked, key=lambda name: state["workers"][name]["last_seen"])
                raise _frozen(f"Worker {quietest}")
            with suppress(TimeoutError):
                if asked := new:
                    self._check(sorted(new))
                return dict(state)

    def _check(self, workers: list[str]) -> None:
        require_same_versions(partial(self._ask, workers))
        unseen = self._run(workers, "ignore", _unseen, self._needed)
        for worker, problem in unseen.items():
            if problem:
                raise UnfitClusterError(
                    f"Worker {worker} cannot see {problem}. Use a shared folder with the same "
                    "path on every machine, or an object store that each has credentials for."
                )
        self._checked.update(unseen)

    def _ask(self, workers: list[str], *call: Any) -> dict[str, Any]:
        answers = self._run(workers, "return", *call)
        return {f"Worker {worker}": answer for worker, answer in answers.items()}

    def _run(self, workers: list[str], on_error: Any, *call: Any) -> Any:
        """Dask sets no limit of its own, and would wait on a frozen worker for ever."""
        return self._client.run(
            *call, workers=workers, on_error=on_error, callback_timeout=SILENT_SECONDS
        )


def _running(state: dict[str, Any]) -> set[str]:
    return {name for name, one in state["workers"].items() if one["status"] != "paused"}


def _frozen(who: str) -> TransientError:
    return TransientError(
        f"{who} has stopped answering. Restart it, or give a longer {option('wait')}. {RESUME}"
    )


async def _unseen(needed: Sequence[str]) -> str | None:
    """Runs on a worker: the first path that it cannot see, and why."""
    for url in needed:
        try:
            filesystem, path = await asyncio.to_thread(paths.resolve, url)
            await asyncio.to_thread(filesystem.info, path)
        except Exception as error:
            return f"{url} ({type(error).__name__})"
    return None


def _ask_scheduler(client: Client, address: str, *call: Any) -> dict[str, Any]:
    try:
        answer = client.run_on_scheduler(*call, callback_timeout=SILENT_SECONDS)
    except (ImportError, AttributeError) as error:
        answer = error
    return {f"The Dask scheduler at {address}": answer}


@contextmanager
def connect(job: Running, needed: Sequence[str], report: Callable[[float], None]) -> Iterator[None]:
    """Make the job's cluster the one that Dask computes on. Its workers must see `needed`."""
    with ExitStack() as stack:
        # Dask logs a traceback for each fault that the run goes on to explain in one message.
        for handler in logging.getLogger("distributed").handlers:
            handler.addFilter(_not_from_dask)
            stack.callback(handler.removeFilter, _not_from_dask)
        if job.scheduler is None:
            cluster = stack.enter_context(_local_cluster())
            client = stack.enter_context(WatchedClient(cluster, set_as_default=False))
        else:
            with warnings.catch_warnings(record=True) as caught:
                warnings.filterwarnings("always", "Mismatched versions")
                client = stack.enter_context(_join(job.scheduler, job.wait))
            require_same_versions(partial(_ask_scheduler, client, job.scheduler))
            client.worker_checks = WorkerChecks(client, job, needed)
            client.worker_checks.await_workers()
            for each in caught:  # Of other packages, since a refusal says it all.
                logger.warning("Dask: %s", each.message)
        client.report = report
        with client.as_current(), dask.config.set(_SETTINGS):
            yield


def _not_from_dask(record: logging.LogRecord) -> bool:
    return not record.name.startswith("distributed")


@contextmanager
def _local_cluster() -> Iterator[LocalCluster]:
    """One worker in this process, with a thread a core: the kernels release the GIL."""
    # Blocks live in storage, and the plan bounds the rest. Pausing could only stall the run.
    unmanaged = {
        f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")
    }
    encrypted = dask.config.get("distributed.comm.require-encryption")
    with (
        dask.config.set(unmanaged | {"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=CPU_COUNT,
            processes=False,
            protocol="tls" if encrypted else "tcp",
            security=True if encrypted else None,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=False,
        ) as cluster,
    ):
        cluster.loop.asyncio_loop.set_exception_handler(_unless_a_timer)
        yield cluster


def _unless_a_timer(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Closing can strand one of Dask's timers, which asyncio would report much later as a fault."""
    if not isinstance(context.get("exception"), TimeoutError):
        loop.default_exception_handler(context)


def _join(address: str, wait: float) -> WatchedClient:
    try:
        return WatchedClient(address, timeout=max(wait, 1), set_as_default=False)
    except RuntimeError as error:
        if "encryption required" not in str(error):
            raise
        raise InputError(
            f"{option('scheduler', address)} is not encrypted, and Dask's configuration sets "
            "distributed.comm.require-encryption. Give the scheduler's tls:// address."
        ) from error
    except OSError as error:
        raise TransientError(
            f"The Dask scheduler at {address} did not answer within {max(wait, 1):g} s "
            f"({error.__cause__ or error}). Check the address and any TLS settings, or give a "
            f"longer {option('wait')}."
        ) from error
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{option('scheduler', address)} cannot be used: {error}. Give an address such as "
            "tcp://host:8786, or tls://host:8786 with the certificates in Dask's configuration."
        ) from error
