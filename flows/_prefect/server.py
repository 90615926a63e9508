"""Reaching a Prefect server: the configured one, or else the embedded one."""

import logging
import os
import signal
import sys
import time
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

logger = logging.getLogger("bregdask")


def connect() -> None:
    """Start the embedded server if it is needed, or make sure that the configured one answers."""
    settings = get_current_settings()
    if not settings.api.url and not os.access(settings.home, os.W_OK):
        raise InputError(
            f"Prefect's embedded server keeps its database in {settings.home}, which cannot be "
            "written to. Set PREFECT_HOME to a folder that can, or run without Prefect."
        )
    if silence := _silence():
        raise InputError(f"{silence}. {START_ONE}. Or add --no-prefect.")


def await_scheduler(seconds: float) -> None:
    """Wait for a server that can run schedules."""
    if not get_current_settings().api.url:
        raise InputError(
            "Schedules need a Prefect server, and none is configured; the embedded one runs no "
            f"scheduler. {START_ONE}"
        )
    deadline = time.monotonic() + seconds
    if silence := _silence():
        logger.info("%s. Waiting for it.", silence)
    while silence:
        if time.monotonic() > deadline:
            raise InputError(f"{silence}. {START_ONE}")
        time.sleep(1)
        silence = _silence()


def _silence() -> str | None:
    """Says so if the configured server does not answer."""
    with _deaf_to_ctrl_c():
        client = get_client(sync_client=True)
    with client:
        fault = client.api_healthcheck()
    if not (fault and (url := get_current_settings().api.url)):
        return None
    address = urlsplit(url).netloc.rpartition("@")[2] or url
    return f"The Prefect server at {address} does not answer ({type(fault).__name__})"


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
