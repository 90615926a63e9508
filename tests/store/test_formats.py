"""Stores of every released format still open, whole, and still serve."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import specimens
import xarray as xr

import bregdask as bd
from bregdask._store.schema import FORMAT_VERSION
from bregdask_flows._cli import main


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), autouse=True)
def released(request, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", specimens.JOBS)
def test_it_holds_what_the_same_job_gives_today(kind):
    with warnings.catch_warnings(action="error"):
        old = bd.open_result(f"{kind}.zarr").compute()
        xr.testing.assert_equal(xr.open_zarr(f"{kind}.zarr").compute(), old)
    specimens.make(kind, "today.zarr")
    today = bd.open_result("today.zarr").compute()
    assert old.kind == kind
    assert len(old.data_vars) >= 5
    for name, variable in old.variables.items():
        if name in ("whitening_matrix", "skewness", "kurtosis"):  # an axis may point either way
            variable, today[name] = abs(variable), abs(today[name])
        if variable.dtype.kind == "f":
            np.testing.assert_allclose(variable, today[name], atol=1e-9, err_msg=name)
        else:
            assert variable.values.tolist() == today[name].values.tolist(), name


@pytest.mark.parametrize("kind", specimens.JOBS)
def test_show_describes_it(kind, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["show", f"{kind}.zarr"])
    assert not stop.value.code
    assert "12" in capsys.readouterr().out


@pytest.mark.parametrize("kind", specimens.JOBS)
def test_it_is_up_to_date_and_has_the_parameters_that_the_job_records_today(kind):
    assert specimens.make(kind, f"{kind}.zarr").state == "up to date"
    old = bd.open_result(f"{kind}.zarr").attrs
    specimens.make(kind, f"{kind}.zarr", overwrite=True)
    today = bd.open_result(f"{kind}.zarr").attrs
    assert old.keys() <= today.keys()
    assert (old["parameters"] | {"overwrite": True}).items() <= today["parameters"].items()


def test_it_can_be_queried_searched_and_built_on():
    found = bd.nearest_neighbors(bd.read_features("features.zarr"), k=2)
    nearest = found["gallery_id"].values[found["neighbor"].sel(sample="007")]
    assert bd.neighbors("knn.zarr", ["007"])["neighbor"].tolist() == nearest.tolist()
    specimens.make("knn", "next.zarr", previous="knn.zarr")
    assert bd.open_result("next.zarr").incremental["old_rows"] == 12


def test_a_newer_format_is_refused():
    root = json.loads(Path("knn.zarr/zarr.json").read_text())
    root["attributes"]["format_version"] = FORMAT_VERSION + 1
    Path("knn.zarr/zarr.json").write_text(json.dumps(root))
    with pytest.raises(bd.InputError, match="Upgrade bregdask"):
        bd.open_result("knn.zarr")
