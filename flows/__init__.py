"""The Prefect flows of bregdask, and the command line that starts them.

There is one flow for each computing command, under the command's name. Its dotted path, such as
`bregdask_flows.evaluate`, is a deployment's entry point. Prefect loads when a flow is first used.
"""

import os
from typing import Any

from bregdask._interface import COMMANDS

__all__ = [*COMMANDS, "reproduce"]

# Prefect reads these once, on import. Without them even its embedded server reports home.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")


def __getattr__(name: str) -> Any:
    if name not in (*COMMANDS, "reproduce"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._prefect.flows import flow_named

    return flow_named(name)
