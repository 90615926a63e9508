"""The store that a job writes, from the first lease on it to the finished result.

    OUT/zarr.json              says whose store it is and, once it is, that it is finished
    OUT/_work/claims/          see `lease`
    OUT/_work/job-<identity>/  ingested features, checkpoints, and the result until it is whole

The result is finished inside `_work` and then moved up, its root metadata last. So an older result
stays whole until the new one is complete, and a move that is cut short can be made again.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bregdask._errors import ChangedError, InputError, option
from bregdask._runtime.faults import UnfitClusterError
from bregdask._runtime.output.lease import Lease
from bregdask._store import paths, schema
from bregdask._store.store import read_attributes

WORK = "_work"
LEASES = "claims"  # Every version uses this folder, so that their runs exclude each other.
ROOT = "zarr.json"


def inspect(out: str) -> dict[str, Any] | None:
    """The attributes of our store at `out`, or None if it is free. Anything else is refused."""
    if (attributes := read_attributes(out)) is not None:
        return attributes
    # A run that has leased the folder may not have written the root metadata yet.
    others = {name for name in paths.listdir(out) - {WORK} if not name.endswith(".partial")}
    others |= {n for n in paths.listdir(f"{out}/{WORK}") - {LEASES} if not n.startswith("job-")}
    filesystem, path = paths.resolve(out)
    if filesystem.isfile(path) or (others and read_attributes(out) is None):
        raise InputError(
            f"{out} already exists and is not a bregdask store, so it is left alone, even with "
            f"{option('overwrite', True)}. Choose another {option('out')}."
        )
    return None


@contextmanager
def leased(
    out: str, run: str | None = None, confirm: Callable[[], None] = lambda: None
) -> Iterator["Output"]:
    """`run` names the lease's holder. `confirm` raises if a result must not be put in place."""
    filesystem, path = paths.resolve(out)
    existed = filesystem.exists(path)
    try:
        with Lease(f"{out}/{WORK}/{LEASES}", out, run) as lease:
            try:
                yield Output(out, lease, confirm)
            except (FileNotFoundError, ValueError):
                lease.confirm()  # Files go missing when another run has taken over.
                raise
    finally:
        paths.remove_if_empty(f"{out}/{WORK}/{LEASES}")
        paths.remove_if_empty(f"{out}/{WORK}")
        if not existed:
            paths.remove_if_empty(out)


class Output:
    """A store that this run holds the lease on."""

    def __init__(self, url: str, lease: Lease, confirm: Callable[[], None]) -> None:
        self.url, self.lease, self._confirm = url, lease, confirm
        self._work: str | None = None
        self._new = False  # whether this run began that work

    @contextmanager
    def undoing_bad_input(self) -> Iterator[None]:
        """On bad input, remove a job that this run began, so that a corrected one is accepted.

        If the input has changed, the job goes whoever began it, so that a retry is accepted.
        """
        root = paths.read_json(f"{self.url}/{ROOT}")
        try:
            yield
        except (InputError, ChangedError) as error:
            changed = isinstance(error, ChangedError)
            undone = self._work and (self._new or changed)
            if undone and not isinstance(error, UnfitClusterError) and self.lease.held():
                paths.remove(str(self._work))
                if root is None or not (self._new or root["attributes"].get("finished")):
                    paths.remove(f"{self.url}/{ROOT}")
                elif not root["attributes"].get("finished"):
                    paths.write_json(f"{self.url}/{ROOT}", root)
            raise

    def work(self, key: str) -> str:
        return f"{self.url}/{WORK}/job-{key}"

    def begin(self, key: str, attributes: dict[str, Any]) -> str:
        """The folder for a job's work, with whatever an interrupted run left in it."""
        self._work = work = self.work(key)
        self._new = not paths.listdir(work)
        if not (read_attributes(self.url) or {}).get("finished"):
            self._mark_unfinished(attributes)
        paths.makedirs(work)
        return work

    def staged(self, work: str, keep: str | None = None) -> str | None:
        """A result that an interrupted run finished but did not move up.

        Others are removed, except the one to `keep`.
        """
        for name in paths.listdir(work):
            if name.startswith("result-"):
                if (read_attributes(stage := f"{work}/{name}") or {}).get("finished"):
                    return stage
                if stage != keep:
                    paths.remove(stage)
        return None

    def new_stage(self, work: str) -> str:
        return f"{work}/result-{self.lease.token}"

    def lasting_stage(self, work: str, block_rows: int | None) -> str:
        """A stage that every run of the job writes to, if their blocks have the same size.

        A task that outlives its run may still write here, but only a whole chunk of this result.
        """
        return f"{work}/result-blocks-{block_rows or 'planned'}"

    def commit(self, stage: str) -> None:
        root = paths.read_json(f"{stage}/{ROOT}")
        arrays = set(root["consolidated_metadata"]["metadata"])
        self._mark_unfinished(root["attributes"])
        # Files that someone put in the store, such as a report, are not ours to remove.
        ours = {name for variables in schema.KINDS.values() for name in variables}
        for name in paths.listdir(self.url) - arrays - {ROOT, WORK}:
            metadata = paths.read_json(f"{self.url}/{name}/{ROOT}") or {}
            if name in ours or metadata.get("node_type") == "array":
                paths.remove(f"{self.url}/{name}")
        for name in paths.listdir(stage) & arrays:
            self.lease.confirm()
            paths.remove(f"{self.url}/{name}")
            paths.rename_or_copy(f"{stage}/{name}", f"{self.url}/{name}")
        self._confirm()
        self._write_root(root)
        paths.remove(f"{stage}/{ROOT}")
        for name in paths.listdir(f"{self.url}/{WORK}") - {LEASES}:
            paths.remove(f"{self.url}/{WORK}/{name}")

    def _mark_unfinished(self, attributes: dict[str, Any]) -> None:
        unfinished = {name: value for name, value in attributes.items() if name != "finished"}
        self._write_root({"zarr_format": 3, "node_type": "group", "attributes": unfinished})

    def _write_root(self, metadata: dict[str, Any]) -> None:
        self.lease.confirm()
        paths.write_json(f"{self.url}/{ROOT}", metadata)
