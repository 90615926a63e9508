"""Which stores a cluster's workers can see, and bringing the others' values to them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

import xarray as xr

from bregdask._errors import InputError, format_size
from bregdask._store import paths
from bregdask._store.origins import stores_behind
from bregdask._store.sparse_array import SparseArray, sparse_rows
from bregdask._tasks.resources import Resources, current_client, usable_memory

_ANSWER_SECONDS = 10  # Dask sets no limit of its own, and would wait on a frozen worker for ever
T = TypeVar("T")


async def unseen(needed: Sequence[str]) -> str | None:
    """Runs on a worker: the first path that it cannot see, and why."""
    for url in needed:
        try:
            filesystem, path = await asyncio.to_thread(paths.resolve, url)
            await asyncio.to_thread(filesystem.info, path)
        except Exception as error:
            return f"{url} ({type(error).__name__})"
    return None


def unseen_by_workers(client: Any, needed: Sequence[str]) -> dict[str, str | None]:
    """What `unseen` gives on each worker that answers."""

    async def ask(worker: str) -> dict[str, Any]:
        with suppress(TimeoutError):
            asked = client.run(unseen, needed, workers=[worker], on_error="ignore")
            return await asyncio.wait_for(asked, _ANSWER_SECONDS)
        return {}

    async def ask_all() -> list[dict[str, Any]]:
        return await asyncio.gather(*map(ask, workers))

    Resources.awaited()
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return {name: found for each in client.sync(ask_all) for name, found in each.items()}


def within_reach(value: T) -> T:
    """An xarray object is loaded if it lies in a folder of this machine that a worker lacks.

    Its values then reach the workers inside their tasks, as those of any array in memory do.
    """
    if not isinstance(value, xr.Dataset | xr.DataArray) or not (client := current_client()):
        return value
    folders = sorted(filter(paths.is_local, stores_behind(value)))
    if not folders or not any(unseen_by_workers(client, folders).values()):
        return value
    if value.nbytes > usable_memory() / 4:
        raise InputError(
            f"The cluster's workers cannot see {folders[0]}, and its {format_size(value.nbytes)} "
            "are too many to send them. Give read_features an out= that they can see, such as "
            "an s3:// URL."
        )
    loaded: Any = value.compute(scheduler="threads")
    variables = [loaded.variable] if isinstance(value, xr.DataArray) else loaded.variables.values()
    for variable in variables:
        if (rows := sparse_rows(variable)) is not None:
            variable.data = SparseArray.of(rows.tocsr())
    return loaded
