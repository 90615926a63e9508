import gc
import os
from pathlib import Path

import command_line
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

HERE = Path(__file__).parent
# Public data, real processes, a Dask cluster and a browser.
SLOW_FIXTURES = {"data", "programs", "api", "cluster", "tab"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs a whole file, so two seldom compile one kernel or set up one fixture.

    The tests that share the Prefect server go to one worker too, and first, as they take longest.
    """
    items.sort(key=lambda item: "api" not in item.fixturenames)
    for item in items:
        group = "prefect" if "api" in item.fixturenames else item.path.relative_to(HERE).as_posix()
        item.add_marker(pytest.mark.xdist_group(group))
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Every full collection would walk through all the modules and tests again.


@pytest.fixture(scope="session")
def cli():
    """`cli("knn a.csv --out r.zarr")` or `cli("knn", path, ...)` gives its code, out and err."""
    return command_line.cli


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
