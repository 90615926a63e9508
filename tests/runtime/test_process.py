"""Importing or calling bregdask leaves the user's process as it was, but for telemetry."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
# These change settings as they load, so they load before the first look.
LIBRARIES = [
    "dask.array",
    "dask.callbacks",
    "distributed",
    "matplotlib.figure",
    "scipy.stats",
    "sklearn.manifold",
]


@pytest.mark.slow
def test_no_setting_is_changed_and_no_library_is_patched(tmp_path):
    # Without the limits on threads that `make` sets, so that one left behind would show.
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith(("PREFECT", "OPENBLAS", "OMP"))
    }
    printed = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("process_state.py"), *LIBRARIES],
        cwd=tmp_path,
        env=inherited | NO_TELEMETRY,
    )
    before, after = json.loads(printed)
    assert after == before
