"""Whether a cluster's workers are there, answer, and can do a job."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from distributed import Client

from bregdask._errors import TransientError, option
from bregdask._options import Running
from bregdask._runtime.cluster.compatibility import require_same_versions
from bregdask._runtime.faults import RESUME, UnfitClusterError
from bregdask._tasks import reach
from bregdask._tasks.threads import TICK_SECONDS

ANSWER_SECONDS = 5.0
SILENT_SECONDS = 30.0  # the least that counts as frozen: a first import holds a worker up too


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
        workers = self._checked_workers()
        if workers:
            self._deadline = None
        elif self._deadline is None:
            self._deadline = time.monotonic() + self._job.wait
        elif time.monotonic() > self._deadline:
            remedy = f"Start some with `dask worker`, or give a longer {option('wait')}"
            if states(self._client):
                remedy = "All have paused for lack of memory. Restart them, or give them more"
            raise TransientError(
                f"The Dask scheduler at {self._job.scheduler} has had no workers to run tasks for "
                f"{self._job.wait:g} s. {remedy}. {RESUME}"
            )
        return bool(workers)

    def _checked_workers(self) -> set[str]:
        """Those that have not paused, once each has answered or been dropped."""
        deadline = time.monotonic() + max(self._job.wait, SILENT_SECONDS)
        asked: set[str] = set()
        while True:
            if self._client.status != "running":
                raise TransientError(
                    f"The connection to the Dask scheduler at {self._job.scheduler} was lost. "
                    f"{RESUME}"
                )
            try:
                ask = self._client.scheduler.ncores_running  # which costs far less than `states`
                running = set(self._client.sync(ask, callback_timeout=ANSWER_SECONDS))
            except OSError:  # Busy, frozen or gone. If it is gone, the client's status will say so.
                if time.monotonic() > deadline:
                    raise _frozen(f"The Dask scheduler at {self._job.scheduler}") from None
                time.sleep(TICK_SECONDS / 5)
                continue
            new = running - self._checked
            if asked and asked <= new and time.monotonic() > deadline:
                seen = {name: each["last_seen"] for name, each in states(self._client).items()}
                quietest = min(asked, key=lambda name: seen.get(name, 0))
                raise _frozen(f"Worker {quietest}")
            with suppress(TimeoutError):
                if asked := new:
                    self._check(sorted(new))
                return running

    def _check(self, workers: list[str]) -> None:
        require_same_versions(partial(self._ask, workers))
        unseen = self._run(workers, "ignore", reach.unseen, self._needed)
        _refuse_blind(unseen)
        self._checked.update(unseen)

    def _ask(self, workers: list[str], *call: Any) -> dict[str, Any]:
        answers = self._run(workers, "return", *call)
        return {f"Worker {worker}": answer for worker, answer in answers.items()}

    def _run(self, workers: list[str], on_error: Any, *call: Any) -> Any:
        """Dask sets no limit of its own, and would wait on a frozen worker for ever."""
        return self._client.run(
            *call, workers=workers, on_error=on_error, callback_timeout=SILENT_SECONDS
        )


def states(client: Client) -> dict[str, Any]:
    """The scheduler's account of each worker."""
    found = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=ANSWER_SECONDS)
    return found["workers"]


def _frozen(who: str) -> TransientError:
    return TransientError(
        f"{who} has stopped answering. Restart it, or give a longer {option('wait')}. {RESUME}"
    )


def require_visible(client: Client, needed: Sequence[str]) -> None:
    _refuse_blind(reach.unseen_by_workers(client, needed) if needed else {})


def _refuse_blind(unseen: dict[str, str | None]) -> None:
    for worker, problem in unseen.items():
        if problem:
            raise UnfitClusterError(
                f"Worker {worker} cannot see {problem}. Use a shared folder with the same "
                "path on every machine, or an object store that each has credentials for."
            )
