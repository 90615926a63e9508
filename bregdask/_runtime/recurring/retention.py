"""Deleting a recurring job's old results, but none that another run is using.

A run that reads ROOT/DATE.zarr holds a lease of its own in ROOT/_work/readers/, which lapses as
any lease does if the run dies.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from uuid import uuid4

from bregdask._data.formats import expand
from bregdask._errors import Error
from bregdask._options import Planning
from bregdask._runtime.faults import explained
from bregdask._runtime.job import Job
from bregdask._runtime.output import LEASES, ROOT, WORK
from bregdask._runtime.output.lease import Lease
from bregdask._runtime.recurring.exported import table_of
from bregdask._store import paths, schema
from bregdask._store.series import DATED, FAILED, latest_sound, newest_first
from bregdask._store.store import read_attributes

READERS = f"{WORK}/readers"

logger = logging.getLogger("bregdask")


@contextmanager
def in_use(job: Job) -> Iterator[None]:
    """Keep the dated results that a job reads from being pruned meanwhile."""
    with ExitStack() as stack:
        for url in [] if Planning.of(job).dry_run else _dated(job.named_paths()):
            root, _, name = url.rpartition("/")
            folder = f"{root}/{READERS}/{name}.{uuid4().hex[:12]}"
            for made in (f"{root}/{WORK}", f"{root}/{READERS}", folder):
                stack.callback(paths.remove_if_empty, made)
            with suppress(Error), explained(url):  # The folder may be read-only to us.
                stack.enter_context(Lease(folder, url))
        yield


def prune(root: str, keep_last: int, pinned: Sequence[str], export: str | None) -> None:
    """Delete the finished results before the last few, with their tables and the failures.

    Call it with the lease on `root`.
    """
    spared, finished, oldest_kept = _dated(pinned), 0, ""
    with suppress(Error):  # Models that failed do not push out the one that predict uses.
        spared += map(paths.absolute, filter(None, [latest_sound(root)]))
    for name in newest_first(root):
        url = f"{root}/{name}"
        attributes = read_attributes(url) or {}
        finished += bool(attributes.get("finished"))
        if attributes.get("finished") and finished <= keep_last:
            oldest_kept = name.removesuffix(".zarr")
        if attributes.get("pruned") or (attributes.get("finished") and finished > keep_last):
            readers = [
                f"{root}/{READERS}/{entry}"
                for entry in paths.listdir(f"{root}/{READERS}")
                if entry.startswith(name)
            ]
            leases = [Lease(folder, url) for folder in (*readers, f"{url}/{WORK}/{LEASES}")]
            if any(paths.contains(url, each) for each in spared) or any(
                lease.is_taken() for lease in leases
            ):
                logger.info("%s is in use, and is not pruned.", url)
                continue
            if export:
                paths.remove(table_of(url, export))
            _delete(url, attributes["kind"])
            for folder in readers:
                paths.remove(folder)
            for record in paths.listdir(f"{root}/{FAILED}"):
                if record < oldest_kept:
                    paths.remove(f"{root}/{FAILED}/{record}")
            logger.info("Pruned %s.", url)


def _delete(url: str, kind: str) -> None:
    """If this is cut short, what is left does not pass for a result, and goes the next time."""
    attributes = schema.identity(kind) | {"pruned": True}
    root = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    paths.write_json(f"{url}/{ROOT}", root)
    for name in paths.listdir(url) - {ROOT}:
        paths.remove(f"{url}/{name}")
    paths.remove(url)


def _dated(sources: Iterable[str]) -> list[str]:
    """The dated results among these paths and globs. A job reports a bad path itself."""
    found: list[str] = []
    for source in sources:
        with suppress(Error), explained(source):
            found += map(paths.absolute, expand([source]))
    return [url for url in found if DATED.fullmatch(url.rpartition("/")[2])]
