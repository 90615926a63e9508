"""A command's own client on someone's cluster, which is checked before any work."""

import logging
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import dask
from distributed import Client, Future, futures_of

from bregdask._errors import InputError, TransientError, option
from bregdask._options import Running
from bregdask._runtime.cluster import workers
from bregdask._runtime.cluster.compatibility import require_same_versions
from bregdask._runtime.cluster.watch import watching
from bregdask._tasks.threads import TICK_SECONDS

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
    worker_checks: workers.WorkerChecks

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
            self.worker_checks.review()
            return self.gather(results)
        finally:
            for future in futures:
                future.release()

    def scheduler_info(self, *args: Any, **kwargs: Any) -> Any:
        """Blocks are planned from this, so it waits until there are workers to plan for."""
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
                self.worker_checks.review()
                tick = time.monotonic() + TICK_SECONDS


def _ask_scheduler(client: Client, address: str, *call: Any) -> dict[str, Any]:
    try:
        answer = client.run_on_scheduler(*call, callback_timeout=workers.SILENT_SECONDS)
    except (ImportError, AttributeError) as error:
        answer = error
    return {f"The Dask scheduler at {address}": answer}


@contextmanager
def joined(job: Running, needed: Sequence[str], report: Callable[[float], None]) -> Iterator[None]:
    """Make the job's cluster the one that Dask computes on. Its workers must see `needed`."""
    with ExitStack() as stack:
        # Dask logs a traceback for each fault that the run goes on to explain in one message.
        for handler in logging.getLogger("distributed").handlers:
            handler.addFilter(_not_from_dask)
            stack.callback(handler.removeFilter, _not_from_dask)
        address = str(job.scheduler)
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", "Mismatched versions")
            client = stack.enter_context(_join(address, job.wait))
        require_same_versions(partial(_ask_scheduler, client, address))
        stack.enter_context(watching(client, drop_after=max(job.wait, workers.SILENT_SECONDS)))
        client.worker_checks = workers.WorkerChecks(client, job, needed)
        client.worker_checks.await_workers()
        for each in caught:  # Of other packages, since a refusal says it all.
            logger.warning("Dask: %s", each.message)
        client.report = report
        with client.as_current(), dask.config.set(_SETTINGS):
            yield


def _not_from_dask(record: logging.LogRecord) -> bool:
    return not record.name.startswith("distributed")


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
        cause = re.sub(r"in <.*?>: ", "", str(error.__cause__ or error))  # Dask names its connector
        raise TransientError(
            f"The Dask scheduler at {address} did not answer within {max(wait, 1):g} s "
            f"({cause}). Check the address and any TLS settings, or give a "
            f"longer {option('wait')}."
        ) from error
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{option('scheduler', address)} cannot be used: {error}. Give an address such as "
            "tcp://host:8786, or tls://host:8786 with the certificates in Dask's configuration."
        ) from error
