"""A recurring job that handles each version of each file exactly once.

ROOT/handled.json has the files that are done, and those that are `pending` with the name of their
result. Finishing that result is the one step that makes them count as done, so no fault can lose a
file or repeat it. They are moved over before anything else happens, pruning included.
"""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from bregdask._data.formats import expand, hash_files
from bregdask._data.formats.files import NoFileError
from bregdask._data.wording import some
from bregdask._errors import InputError, TransientError
from bregdask._monitor import Monitor
from bregdask._options import Planning, Reading
from bregdask._runtime.faults import UnfitClusterError, explained
from bregdask._runtime.job import Job, Outcome
from bregdask._runtime.runner import run, unchanged
from bregdask._store import paths
from bregdask._store.series import is_finished, next_url

RECORD = "handled.json"
FORMAT_VERSION = 1
_REASONS_SHOWN = 5

Files = dict[str, dict[str, Any]]  # by URL

logger = logging.getLogger("bregdask")


def run_new_files(job: Job, root: str, monitor: Monitor, flow_run_id: str | None) -> Outcome:
    """Run the job on those of its sources that are new or have changed, but for any bad ones."""
    sources, handled = _sources(job), dict(_settled(_read(root), root)["files"])
    look = partial(_new_among, sources, handled, monitor)
    new, faults = monitor.stage("look for new files", look)
    logger.info("New or changed files: %s of %s.", f"{len(new):,}", f"{len(sources):,}")
    attempt = partial(_run_on, job, root, handled, monitor, flow_run_id)
    try:
        outcome = attempt(new)
    except InputError as error:
        job.resolve_measures()  # A fault of the model is no file's.
        bad = dict.fromkeys(new, error.marked)
        if len(new) > 1:
            bad = monitor.stage("look for bad files", partial(_bad_among, job, [*new], monitor))
        if not bad or isinstance(error, UnfitClusterError):
            raise
        outcome, faults = attempt({url: new[url] for url in new if url not in bad}), faults | bad
    return replace(outcome, refused=_refusal(faults, outcome)) if faults else outcome


def _run_on(
    job: Job, root: str, handled: Files, monitor: Monitor, flow_run_id: str | None, new: Files
) -> Outcome:
    stored = _read(root)
    record = _settled(stored, root) | {"files": handled}
    interrupted = record["pending"] and f"{root}/{record['pending']['result']}"
    job = job.model_copy(update={"sources": list(new)})
    if new:
        # An interrupted run is resumed. One of other files or another model gives way to this one.
        url = interrupted if interrupted and unchanged(job, interrupted) else next_url(root)
        record["pending"] = {"result": url[len(root) + 1 :], "files": new}
    writes = not Planning.of(job).dry_run
    if writes and record != stored:
        _write(root, record)
        if new and interrupted and interrupted != url:
            paths.remove(interrupted)
    if not new:
        return Outcome(root, "up to date", empty=True)

    def confirm() -> None:
        if changed := next((url for url in new if _stamp(url) != new[url]["stamp"]), None):
            raise TransientError(f"{changed} changed while it was handled. The next run takes it.")
        if _read(root)["pending"] != record["pending"]:
            raise TransientError(f"Another run has taken over the job for {root}.")

    update = {"out": url, "overwrite": True}
    outcome = run(job.model_copy(update=update), monitor, flow_run_id=flow_run_id, confirm=confirm)
    if writes:
        _write(root, _settled(record, root))
    return outcome


def _bad_among(job: Job, urls: list[str], monitor: Monitor) -> dict[str, str]:
    """The files to leave for a later run, each with the reason."""

    def fault_of(*some: str) -> str | None:
        try:
            with explained(some[0]):
                job.model_copy(update={"sources": list(some)}).check_sources()
        except InputError as error:
            return error.marked
        return None

    bad: dict[str, str] = {}
    for done, url in enumerate(urls):
        monitor.progress(done, len(urls))
        bad |= {url: fault} if (fault := fault_of(url)) else {}
    # Files that are each sound may still not go together, if they share an id, say.
    good = [url for url in urls if url not in bad]
    while len(good) > 1 and (fault := fault_of(*good)):
        good, later = good[: len(good) // 2], good[len(good) // 2 :]
        bad |= dict.fromkeys(later, fault)
    return bad


def _refusal(faults: dict[str, str], outcome: Outcome) -> str:
    reasons = list(dict.fromkeys(faults.values()))[:_REASONS_SHOWN]
    names = some([paths.public_name(url).rpartition("/")[2] for url in faults])
    others = f" The other new files are in {outcome.url}." * outcome.has_result
    return " ".join([*reasons, f"Left for the next run: {names}.{others}"])


def unhandled(job: Job, root: str) -> list[str]:
    """The job's files that no run has handled in any version. None of them is read."""
    handled = _settled(_read(root), root)["files"]
    return [url for url in _sources(job) if url not in handled]


def _sources(job: Job) -> list[str]:
    """A source may match nothing, but a local folder that is missing is a mistake or unmounted."""
    for name in job.paths().keys() & Reading.model_fields:
        raise InputError(
            f"only_new takes other files each time, and one {name} file cannot fit them all. "
            "Put that column in the files themselves."
        )
    found: set[str] = set()
    for source in job.value("sources"):
        with suppress(NoFileError):
            found.update(map(paths.absolute, expand([source])))
            continue
        folder = os.path.dirname(re.split(r"[*?[]", paths.absolute(source))[0])
        if paths.is_local(source) and not os.path.isdir(folder):
            raise InputError(f"The folder {folder} of {source} does not exist. Check the path.")
    return sorted(found)


def _new_among(
    sources: Sequence[str], handled: Files, monitor: Monitor
) -> tuple[Files, dict[str, str]]:
    """The new files, and the reasons why others cannot be read.

    A file is read only if its stamp is new. If it was merely touched, `handled` notes that.
    """
    new, faults = {}, {}
    for done, url in enumerate(sources):
        monitor.progress(done, len(sources))
        stamp, known = _stamp(url), handled.get(url, {})
        if stamp is None or stamp != known.get("stamp"):
            try:
                with explained(url):
                    digest = hash_files([url], Reading.model_construct())
            except InputError as error:
                faults[url] = error.marked
                continue
            version = {"stamp": stamp, "digest": digest}
            if version["digest"] == known.get("digest"):
                handled[url] = known | version
            else:
                new[url] = version
    return new, faults


def _stamp(url: str) -> str | None:
    """Changes whenever the file does. A folder, such as a Zarr store, has none."""
    filesystem, path = paths.resolve(url)
    return filesystem.ukey(path) if filesystem.isfile(path) else None


def _settled(record: dict[str, Any], root: str) -> dict[str, Any]:
    """The record with its pending files among the others, if their result is finished."""
    pending = record["pending"]
    if not pending or not is_finished(f"{root}/{pending['result']}"):
        return record
    done = {url: file | {"result": pending["result"]} for url, file in pending["files"].items()}
    return record | {"files": record["files"] | done, "pending": None}


def _read(root: str) -> dict[str, Any]:
    filesystem, path = paths.resolve(url := f"{root}/{RECORD}")
    if not filesystem.exists(path):
        return {"format_version": FORMAT_VERSION, "files": {}, "pending": None}
    match record := paths.read_json(url):
        case {"format_version": int(version), "files": dict(), "pending": _} if (
            version <= FORMAT_VERSION
        ):
            return record
    raise InputError(
        f"{url}, the record of handled files, is damaged or comes from a later bregdask. Restore "
        "it from a copy, or delete it to handle every file again."
    )


def _write(root: str, record: dict[str, Any]) -> None:
    paths.write_json(f"{root}/{RECORD}", record)
