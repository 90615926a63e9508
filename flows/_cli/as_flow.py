"""Running a command as a Prefect flow."""

import os
import signal
from pathlib import Path
from typing import Any

from bregdask._interface import ProgressBar

from .terminal import console

# What may lead Prefect to a server: these variables, or these files if they hold that text.
_VARIABLES = {"PREFECT_API_URL", "PREFECT_HOME", "PREFECT_PROFILES_PATH"}
_FILES = {
    "~/.prefect/profiles.toml": b"",
    "prefect.toml": b"",
    "pyproject.toml": b"tool.prefect",
    ".env": b"prefect_",
}


def has_server() -> bool:
    """Whether one is configured. Prefect takes a second to load, so it is asked only if need be."""
    files = {Path(os.path.expanduser(name)): text for name, text in _FILES.items()}
    if not _VARIABLES & os.environ.keys() and not any(
        os.access(path, os.R_OK) and path.is_file() and text in path.read_bytes().lower()
        for path, text in files.items()
    ):
        return False
    _set_defaults()
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def _set_defaults() -> None:
    """Prefect reads them once, on import."""
    # Its log still reaches its server. The terminal gets the bar and one message.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
    # The first start of the embedded server compiles Prefect and builds its database.
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "300")


def run_flow(name: str, parameters: dict[str, Any]) -> Any:
    _set_defaults()
    # Without a clean exit the embedded server would be left running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    bar = ProgressBar(console)

    def start() -> Any:
        from .._prefect import flows, server

        server.connect()
        return flows.flow_named(name)

    flow = bar.stage("start Prefect", start)
    from .._prefect.recording import watched_by

    with watched_by(bar):
        return flow(**parameters)
