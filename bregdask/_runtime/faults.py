"""Which failures of storage and cluster are transient, and what to tell the user of each."""

import errno
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

from distributed import KilledWorker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from bregdask._errors import InputError, TransientError, either, option

P = ParamSpec("P")
T = TypeVar("T")

RESUME = f"{either('Call it', 'Run the same command')} again to go on from the last checkpoint."
RETRY_PAUSES = (0.5, 2.0)

_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_WRONG_PATH = {errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL}
_PATH_ERRORS = (FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError)
_CLUSTER_LOST = (CancelledError, ClosedClientError, CommClosedError)
# These packages are optional, and their errors are no OSErrors.
_NETWORK_PACKAGES = {"aiobotocore", "aiohttp", "botocore"}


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


def _is_storage(error: Exception) -> bool:
    package = type(error).__module__.partition(".")[0]
    return isinstance(error, OSError) or package in _NETWORK_PACKAGES


def retried(function: Callable[P, T]) -> Callable[P, T]:
    """Try an idempotent read or write again after a transient failure."""

    @wraps(function)
    def attempt(*args: P.args, **kwargs: P.kwargs) -> T:
        for pause in RETRY_PAUSES:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if not _is_storage(error) or _is_mistake(error) or _is_full(error):
                    raise
            time.sleep(pause)
        return function(*args, **kwargs)

    return attempt


@contextmanager
def explained(out: str) -> Iterator[None]:
    """Turn the libraries' faults into the two errors that users are meant to see."""
    try:
        yield
    except _CLUSTER_LOST as error:
        raise TransientError(f"The connection to the Dask scheduler was lost. {RESUME}") from error
    except KilledWorker as error:
        raise TransientError(
            f"Workers died under one task again and again, last {error.last_worker.address}. "
            f"If they ran out of memory, give a smaller {option('block_rows')}. {RESUME}"
        ) from error
    except Exception as error:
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
