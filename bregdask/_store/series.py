"""The results of a recurring job, which are named after their dates in UTC."""

import re
from datetime import UTC, datetime, timedelta

from bregdask._store import paths
from bregdask._store.store import read_attributes

DATED = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z\.zarr")
_NAME = "%Y-%m-%dT%H%M%SZ.zarr"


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


def next_url(root: str) -> str:
    """A new result comes after all others, even in the same second or if the clock was set back."""
    dates = [datetime.now(UTC).replace(tzinfo=None)]
    dates += [datetime.strptime(n, _NAME) + timedelta(seconds=1) for n in newest_first(root)[:1]]
    return f"{root}/{max(dates):{_NAME}}"
