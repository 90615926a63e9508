"""Which failures of storage and cluster are transient, and what to tell the user of each."""

import errno
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import ParamSpec, TypeVar

from bregdask._errors import InputError, TransientError, either, option
from bregdask._store import paths

P = ParamSpec("P")
T = TypeVar("T")

RESUME = f"{either('Call it', 'Run the same command')} again to go on from the last checkpoint."
RETRY_PAUSES = (0.5, 2.0)
OUTAGE_SECONDS = 120.0  # that a run waits for an object store to come back
_MOST_OUTAGES = 3

_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_WRONG_PATH = {errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL}
_PATH_ERRORS = (FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError)
# By name, since `distributed` is imported only by a run that has a cluster.
_CLUSTER_LOST = {"CancelledError", "ClosedClientError", "CommClosedError"}
# These packages are optional, and their errors are no OSErrors.
_NETWORK_PACKAGES = {"aiobotocore", "aiohttp", "botocore"}

logger = logging.getLogger("bregdask.storage")  # whose warnings no result stores


class UnfitClusterError(InputError):
    """The user must correct the cluster. The job itself is sound, and keeps its checkpoints."""


def _is_full(error: Exception) -> bool:
    return getattr(error, "errno", None) in _FULL


def _is_mistake(error: Exception) -> bool:
    return (
        isinstance(error, _PATH_ERRORS)
        or getattr(error, "errno", None) in _WRONG_PATH
        or type(error).__name__.endswith(("CredentialsError", "ParamValidationError", "NotFound"))
    )


def _is_cluster(error: Exception) -> bool:
    return any(kind.__name__ in _CLUSTER_LOST for kind in type(error).__mro__)


def _is_storage(error: Exception) -> bool:
    package = type(error).__module__.partition(".")[0]
    return isinstance(error, OSError) or package in _NETWORK_PACKAGES


def may_pass(error: Exception) -> bool:
    """Whether it is a failure of storage that needs nothing but time."""
    return _is_storage(error) and not (_is_mistake(error) or _is_full(error) or _is_cluster(error))


def retried(function: Callable[P, T]) -> Callable[P, T]:
    """Try an idempotent read or write again after a transient failure."""

    @wraps(function)
    def attempt(*args: P.args, **kwargs: P.kwargs) -> T:
        for pause in RETRY_PAUSES:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if not may_pass(error):
                    raise
            time.sleep(pause)
        return function(*args, **kwargs)

    return attempt


def outlasting(work: Callable[[], T], out: str) -> T:
    """Do work that resumes. If the object store of `out` goes away, do it again once it is back."""
    for _ in range(_MOST_OUTAGES if OUTAGE_SECONDS and not paths.is_local(out) else 0):
        try:
            return work()
        except Exception as error:
            if not may_pass(error) or not _is_back(out):
                raise
        logger.warning("The storage of %s answers again, so the run goes on.", out)
    return work()


def _is_back(out: str) -> bool:
    logger.warning("The storage of %s has failed. Waiting up to %g s.", out, OUTAGE_SECONDS)
    deadline = time.monotonic() + OUTAGE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(RETRY_PAUSES[-1])
        with suppress(Exception):
            paths.read_json(f"{out}/zarr.json")
            return True
    return False


@contextmanager
def explained(out: str) -> Iterator[None]:
    """Turn the libraries' faults into the two errors that users are meant to see."""
    try:
        yield
    except Exception as error:
        if _is_cluster(error):
            raise TransientError(
                f"The connection to the Dask scheduler was lost. {RESUME}"
            ) from error
        if worker := getattr(error, "last_worker", None):  # of a `KilledWorker`
            raise TransientError(
                f"Workers died under one task again and again, last {worker.address}. "
                f"If they ran out of memory, give a smaller {option('block_rows')}. {RESUME}"
            ) from error
        if not _is_storage(error):
            raise
        if _is_full(error):
            raise TransientError(
                f"There is no room left for {out} ({error}). Free some space. {RESUME}"
            ) from error
        if _is_mistake(error):
            raise InputError(
                f"The job for {out} cannot use its storage: {error}. Check the paths, that the "
                "bucket or folder exists, and the permissions and credentials."
            ) from error
        raise TransientError(
            f"The job for {out} could not reach its storage or cluster: "
            f"{str(error) or type(error).__name__}. {RESUME}"
        ) from error
