import gc
import logging
import os
import zlib
from collections import defaultdict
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
logging.getLogger("bregdask.compiling").disabled = True  # Which test compiles is left to chance.

HERE = Path(__file__).parent
# Public data, real processes, a Dask cluster and a browser.
SLOW_FIXTURES = {"data", "programs", "api", "cluster", "tab"}


def pytest_addoption(parser):
    parser.addoption("--whole-sweeps", action="store_true", help="run every case of each sweep")


def sweeps_among(items):
    sweeps = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sweep"):
            sweeps[item.path, item.originalname].append(item)
    return sweeps.values()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One worker runs a whole file, so two seldom compile one kernel or set up one fixture.

    The tests that share the Prefect server go to one worker too, and first, as they take longest.
    """
    spared = set()
    for cases in sweeps_among(items):
        # Each read writes a store, so `make quick` runs only a reader's first and last case.
        for item in cases[1:-1] if cases[0].path.parent == HERE / "data" else ():
            item.add_marker(pytest.mark.slow)
        if not config.getoption("--whole-sweeps"):  # A fixed third stay, and at least four.
            cases.sort(key=lambda item: zlib.crc32(item.name.encode()))
            spared.update(cases[max(4, len(cases) // 3) :])
    items[:] = [item for item in items if item not in spared]
    items.sort(key=lambda item: "api" not in item.fixturenames)
    for item in items:
        group = "prefect" if "api" in item.fixturenames else item.path.relative_to(HERE).as_posix()
        item.add_marker(pytest.mark.xdist_group(group))
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Every full collection would walk through all the modules and tests again.
    gc.set_threshold(20_000)  # At the usual 700, collecting takes a fifteenth of the time.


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
