"""Reaching a Prefect server: the configured one, or else the embedded one."""

from urllib.parse import urlsplit

from prefect.client.orchestration import get_client
from prefect.settings import get_current_settings

from bregdask._errors import InputError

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
    with get_client(sync_client=True) as client:
        fault = client.api_healthcheck()
    if fault and url:
        address = urlsplit(url).netloc.rpartition("@")[2] or url
        otherwise = "" if schedules else ". Or add --no-prefect."
        raise InputError(
            f"The Prefect server at {address} does not answer ({type(fault).__name__}). "
            f"{START_ONE}{otherwise}"
        )
