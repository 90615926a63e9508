"""The results of a recurring job, which are named after their dates in UTC."""

import re
from datetime import UTC, datetime, timedelta

from bregdask._errors import InputError, option
from bregdask._store import paths
from bregdask._store.store import open_store, read_attributes

DATED = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z\.zarr")
FAILED = "_failed"  # the folder with a record of each run that failed, named by its date too
_NAME = "%Y-%m-%dT%H%M%SZ.zarr"


def name_of(date: datetime) -> str:
    return f"{date:{_NAME}}"


def newest_first(root: str) -> list[str]:
    """The names of the results, finished or not."""
    return sorted(filter(DATED.fullmatch, paths.listdir(root)), reverse=True)


def is_finished(url: str) -> bool:
    return bool((read_attributes(url) or {}).get("finished"))


def latest(root: str) -> tuple[str | None, str | None]:
    """The newest finished result, and the newest unfinished one that came after it."""
    interrupted = None
    for name in newest_first(root):
        url = f"{root}/{name}"
        if attributes := read_attributes(url):
            if attributes.get("finished"):
                return url, interrupted
            interrupted = interrupted or url
    return None, interrupted


def latest_sound(root: str) -> str | None:
    """The newest finished model that did not fail its job's `fail_below`."""
    failed = None
    for name in newest_first(root):
        if (attributes := read_attributes(url := f"{root}/{name}") or {}).get("finished"):
            least = attributes.get("parameters", {}).get("fail_below")
            if not least or attributes["kind"] != "model" or open_store(url)["estimate"] >= least:
                return url
            failed = failed or url
    if failed:
        raise InputError(
            f"Every model in {paths.public_name(root)} scored less than the "
            f"{option('fail_below')} of its job. Run tune again with better data or a lower one, "
            f"or name {paths.public_name(failed)} itself."
        )
    return None


def note_target(url: str, least: float | None) -> None:
    """A result stays up to date when `fail_below` changes, but is judged by the new one."""
    root = paths.read_json(f"{url}/zarr.json")
    if (parameters := root["attributes"]["parameters"]).get("fail_below") != least:
        parameters["fail_below"] = least
        paths.write_json(f"{url}/zarr.json", root)


def next_url(root: str) -> str:
    """A new result comes after all others, even in the same second or if the clock was set back."""
    dates = [datetime.now(UTC).replace(tzinfo=None)]
    dates += [datetime.strptime(n, _NAME) + timedelta(seconds=1) for n in newest_first(root)[:1]]
    return f"{root}/{name_of(max(dates))}"
