"""Reaching a Prefect server: the configured one, or else the embedded one."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from prefect.client.orchestration import get_client
from prefect.settings import get_current_settings

from bregdask import InputError

START_ONE = (
    "Run `prefect server start`, and set PREFECT_API_URL to its address, such as "
    "http://127.0.0.1:4200/api"
)


def connect(*, schedules: bool = False) -> None:
    """Start the embedded server if it is needed, or make sure that the configured one answers."""
    url = get_current_settings().api.url
    if schedules and not url:
        raise InputError(
            "Schedules need a Prefect server, and none is configured; the embedded one runs no "
            f"scheduler. {START_ONE}"
        )
    with _deaf_to_ctrl_c():
        client = get_client(sync_client=True)
    with client:
        fault = client.api_healthcheck()
    if fault and url:
        address = urlsplit(url).netloc.rpartition("@")[2] or url
        otherwise = "" if schedules else ". Or add --no-prefect."
        raise InputError(
            f"The Prefect server at {address} does not answer ({type(fault).__name__}). "
            f"{START_ONE}{otherwise}"
        )


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """A process started here outlives Ctrl-C, so the embedded server can record the run's end."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
