"""The store that a job writes, from the first claim on it to the finished result.

    OUT/zarr.json              says whose store it is and, once it is, that it is finished
    OUT/_work/claims/          see `claim`
    OUT/_work/job-<identity>/  ingested features, checkpoints, and the result until it is whole

The result is finished inside `_work` and then moved up, its root metadata last. So an older result
stays whole until the new one is complete, and a move that is cut short can be made again.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bregdask._errors import InputError
from bregdask._io import schema
from bregdask._io.store import read_attributes
from bregdask._runtime.claim import Claim
from bregdask._runtime.faults import UnfitClusterError
from bregdask._runtime.place import Place

WORK = "_work"
CLAIMS = "claims"
ROOT = "zarr.json"


def inspect(out: Place) -> dict[str, Any] | None:
    """The attributes of our store at `out`, or None if it is free. Anything else is refused."""
    if (attributes := read_attributes(out.url)) is not None:
        return attributes
    # A run that has claimed the place may not have written the root metadata yet.
    others = {name for name in out.children() - {WORK} if not name.endswith(".partial")}
    others |= {n for n in (out / WORK).children() if n != CLAIMS and not n.startswith("job-")}
    if out.filesystem.isfile(out.path) or (others and read_attributes(out.url) is None):
        raise InputError(
            f"{out} already exists and is not a bregdask store, so it is left alone, even with "
            "--overwrite. Choose another --out."
        )
    return None


def require_every_chunk(out: Place) -> None:
    """Count a finished store's chunks. Their checksums are left to whoever reads them."""
    for name, array in (out / ROOT).read_json()["consolidated_metadata"]["metadata"].items():
        grid = zip(array["shape"], array["chunk_grid"]["configuration"]["chunk_shape"], strict=True)
        expected = math.prod(-(-size // chunk) for size, chunk in grid)
        if missing := max(0, expected - len(out.filesystem.find((out / name / "c").path))):
            raise InputError(
                f"{out}: {name} is missing {missing:,} of its {expected:,} chunks. Restore the "
                "store from a copy, or make it again with --overwrite."
            )


@contextmanager
def claimed(out: Place) -> Iterator["Output"]:
    existed = out.filesystem.exists(out.path)
    try:
        with Claim(out / WORK / CLAIMS, out.url) as claim:
            try:
                yield Output(out, claim)
            except (FileNotFoundError, ValueError):
                claim.confirm()  # Files go missing when another run has taken over.
                raise
    finally:
        (out / WORK / CLAIMS).remove_if_empty()
        (out / WORK).remove_if_empty()
        if not existed:
            out.remove_if_empty()


class Output:
    """A store that this run holds the claim on."""

    def __init__(self, place: Place, claim: Claim) -> None:
        self.place, self.claim = place, claim
        self._begun: Place | None = None

    @contextmanager
    def undoing_bad_input(self) -> Iterator[None]:
        """Bad input takes back a job that began in this run, so its correction is not refused."""
        root = (self.place / ROOT).read_json()
        try:
            yield
        except InputError as error:
            if self._begun and not isinstance(error, UnfitClusterError) and self.claim.held():
                self._begun.remove()
                if root is None:
                    (self.place / ROOT).remove()
                elif not root["attributes"].get("finished"):
                    (self.place / ROOT).write_json(root)
            raise

    def work(self, key: str) -> Place:
        return self.place / WORK / f"job-{key}"

    def begin(self, key: str, attributes: dict[str, Any]) -> Place:
        """The folder for a job's work, with whatever an interrupted run left in it."""
        work = self.work(key)
        if not work.children():
            self._begun = work
        if not (read_attributes(self.place.url) or {}).get("finished"):
            self._mark_unfinished(attributes)
        work.make_folder()
        return work

    def staged(self, work: Place) -> Place | None:
        """A result that an interrupted run finished but did not move up. Others are removed."""
        for name in work.children():
            if name.startswith("result-"):
                if (read_attributes((work / name).url) or {}).get("finished"):
                    return work / name
                (work / name).remove()
        return None

    def new_stage(self, work: Place) -> Place:
        return work / f"result-{self.claim.token}"

    def commit(self, stage: Place) -> None:
        root = (stage / ROOT).read_json()
        arrays = set(root["consolidated_metadata"]["metadata"])
        self._mark_unfinished(root["attributes"])
        # Files that someone put in the store, such as a report, are not ours to remove.
        ours = {name for variables in schema.KINDS.values() for name in variables}
        for name in self.place.children() & ours - arrays:
            (self.place / name).remove()
        for name in stage.children() & arrays:
            self.claim.confirm()
            (self.place / name).remove()
            (stage / name).hand_to(self.place / name)
        self._write_root(root)
        (stage / ROOT).remove()
        for name in (self.place / WORK).children() - {CLAIMS}:
            (self.place / WORK / name).remove()

    def _mark_unfinished(self, attributes: dict[str, Any]) -> None:
        unfinished = {name: value for name, value in attributes.items() if name != "finished"}
        self._write_root({"zarr_format": 3, "node_type": "group", "attributes": unfinished})

    def _write_root(self, metadata: dict[str, Any]) -> None:
        self.claim.confirm()
        (self.place / ROOT).write_json(metadata)
