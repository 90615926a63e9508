"""pyproject.toml declares what the source imports, and constraints.txt pins all of it."""

import ast
import sys
import tomllib
from collections import defaultdict
from importlib.metadata import packages_distributions
from pathlib import Path

import google_crc32c
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NOT_IMPORTED = {"tzdata"}  # zoneinfo reads it where the system has no time zones

# The modules of Dask, distributed and Zarr whose contents their manuals describe.
DOCUMENTED = {
    "dask",
    "dask.array",
    "dask.callbacks",
    "dask.delayed",
    "dask.threaded",
    "distributed",
    "zarr",
    "zarr.abc.buffer",
    "zarr.abc.store",
    "zarr.codecs",
    "zarr.errors",
    "zarr.storage",
}


@pytest.fixture(scope="module")
def importers():
    """For each module of another project, the source files that import it."""
    found = defaultdict(set)
    ours = {"bregdask", "bregdask_flows", *sys.stdlib_module_names}
    for file in [*ROOT.glob("bregdask/**/*.py"), *ROOT.glob("flows/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_bytes())):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                modules = [node.module]
            for module in modules:
                if module.partition(".")[0] not in ours:
                    found[module].add(file.relative_to(ROOT).as_posix())
    return found


def test_the_dependencies_are_what_the_source_imports(importers):
    providers = packages_distributions()
    packages = {module.partition(".")[0] for module in importers}
    imported = {canonicalize_name(providers.get(package, [package])[0]) for package in packages}
    declared = {Requirement(line).name for line in PROJECT["dependencies"]}
    assert imported == declared - NOT_IMPORTED


def test_every_requirement_is_pinned_within_its_bounds():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split()[0].split("==") for line in lines if not line.startswith("#"))
    for group in [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]:
        for requirement in map(Requirement, group):
            if requirement.name != "bregdask":
                assert pins[requirement.name] in requirement.specifier, requirement


def test_checksums_are_computed_in_c():
    assert google_crc32c.implementation == "c"


def test_each_internal_module_of_dask_and_zarr_has_one_importer(importers):
    """A new entry here needs a test in test_upstream_internals.py."""
    internal = {
        module: files
        for module, files in importers.items()
        if module.partition(".")[0] in DOCUMENTED and module not in DOCUMENTED
    }
    assert internal == {
        "dask.base": {"bregdask/_tasks/graphs.py"},
        "dask.highlevelgraph": {"bregdask/_tasks/graphs.py"},
        "dask.optimization": {"bregdask/_tasks/graphs.py"},
        "dask.system": {"bregdask/_tasks/threads.py"},
        "dask.task_spec": {"bregdask/_tasks/graphs.py"},
    }
