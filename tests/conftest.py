import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import bregdask._api  # noqa: F401 (registers every kind of store)
from bregdask._kernels.screens import choice

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Public data, real processes, a Dask cluster and a browser.
SLOW_FIXTURES = {"data", "programs", "cluster", "tab"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which is not part of the repository."""
    folder = os.environ.get("BREGDASK_DATA")
    if not folder:
        pytest.skip("set BREGDASK_DATA to the folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture(params=list(choice.KERNELS))
def kernel(request, monkeypatch):
    if request.param not in choice.available():
        pytest.skip(f"this machine cannot run the {request.param} kernel")
    monkeypatch.setenv("BREGDASK_KERNEL", request.param)
    return request.param
