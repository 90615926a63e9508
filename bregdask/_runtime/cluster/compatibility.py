"""The versions that a cluster must share with a run, since tasks travel as pickles."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from bregdask._runtime.faults import UnfitClusterError

# Where each version is found, and how many of its numbers must agree. Python comes first: each
# Python installs its own Zarr, so that is the likely cause of both.
_SHARED = {
    "Python": ("sys:version", 2),
    "bregdask": ("bregdask:__version__", None),
    "Zarr": ("zarr:__version__", 2),
    "Dask": ("dask:__version__", None),
    "distributed": ("distributed:__version__", None),
}


def require_same_versions(ask: Callable[..., dict[str, Any]]) -> None:
    """`ask` calls a function in other processes, and gives each one's answer or error by its name.

    The function is the standard library's, so that any Python can unpickle it.
    """
    for package, (place, numbers) in _SHARED.items():
        ours = _release(resolve_name(place), numbers)
        for who, found in ask(resolve_name, place).items():
            if isinstance(found, ImportError | AttributeError):
                has = f"cannot import {package}"
            elif isinstance(found, str) and _release(found, numbers) != ours:
                has = f"has {package} {found.split()[0]}"
            else:  # Any other error means that it has left.
                continue
            raise UnfitClusterError(
                f"{who} {has}, and this run has {package} {ours}. Install that version there."
            )


def _release(version: str, numbers: int | None) -> str:
    return ".".join(version.split(".")[:numbers])
