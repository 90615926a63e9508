"""Stores of every released format still open, whole, and still serve."""

import json
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import specimens
import xarray as xr
import zarr
from command_line import cli

import bregdask as bd

RELEASED = [1]
STORES = [*specimens.JOBS, "model-cells", "model-saved"]
# A model's cells are now its index.
RENAMED = {"cell_size": "index_size", "sorted_distance": "index_distance"}
RENAMED |= {f"member_{name}": f"index_{name}" for name in ("position", "features")}
RENAMED |= {f"split_{name}": f"index_{name}s" for name in ("origin", "direction", "cut")}
RENAMED |= {"split_cell": "index_splits"}
# Models whose votes have been corrected: tied rows share one, and a balanced score weighs them.
REVOTED = ["none", "rank"]
# Models with folds or a bootstrap, which now follow the rows' content and not their order.
RESAMPLED = ["relevance", "within-class", "categories", "sparse"]


@pytest.fixture(scope="module", params=RELEASED)
def unpacked(request, tmp_path_factory):
    specimens.unpack(request.param, folder := tmp_path_factory.mktemp("released"))
    return folder


@pytest.fixture(autouse=True)
def released(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)


def assert_alike(old, new, names):
    for name in names:
        was, now = old.variables[name], new.variables[name]
        if name in ("whitening_matrix", "skewness", "kurtosis"):  # an axis may point either way
            was, now = abs(was), abs(now)
        if was.dtype.kind == "f":
            np.testing.assert_allclose(was, now, atol=1e-9, rtol=1e-6, err_msg=name)
        else:
            assert was.values.tolist() == now.values.tolist(), name


def assert_whole(path, name):
    with warnings.catch_warnings(action="error"):
        dataset, raw = bd.open_result(path).compute(), xr.open_zarr(f"{name}.zarr", chunks=None)
    assert dataset.format_version == 2
    for key, variable in raw.variables.items():
        if key.startswith("features_"):  # the parts of sparse rows
            now = getattr(dataset["features"].data.tocsr(), key.removeprefix("features_"))
        else:
            now = dataset[RENAMED.get(key, key)].values
        np.testing.assert_array_equal(now, variable.values, err_msg=key)
    assert raw.attrs["parameters"].items() <= dataset.attrs["parameters"].items()


@pytest.mark.parametrize("name", STORES)
def test_it_opens_whole(name):
    assert_whole(f"{name}.zarr", name)


@pytest.mark.parametrize("name", STORES)
@pytest.mark.sweep
def test_it_is_saved_whole_in_todays_format(name, tmp_path):
    bd.save(bd.open_result(f"{name}.zarr"), tmp_path / "again")
    assert_whole(tmp_path / "again", name)


@pytest.mark.parametrize("name", STORES)
def test_show_and_export_read_it(name, tmp_path):
    rows = bd.open_result(f"{name}.zarr").sizes.get("sample", 12)
    assert f"{rows:,}" in cli(f"show {name}.zarr").out
    assert bd.export(f"{name}.zarr", tmp_path / "table.csv") > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", specimens.JOBS)
@pytest.mark.sweep
def test_it_is_up_to_date_and_holds_what_the_same_job_gives_today(name, tmp_path):
    as_then = "--copies count --no-infer" * name.startswith("model")
    line = f"{specimens.JOBS[name]} --no-prefect {as_then} --out"
    printed = cli(f"{line} {name}.zarr")
    assert "is up to date" in printed.out + printed.err
    cli(f"{line} {tmp_path / 'today.zarr'}")
    old, today = (bd.open_result(p).compute() for p in (f"{name}.zarr", tmp_path / "today.zarr"))
    assert len(old.data_vars) >= 5
    stored = xr.open_zarr(f"{name}.zarr").variables
    gone = {"transform_offset", "transform_scale"} if "transform_values" in old else set()
    # Confidence is now fitted on more signs, and kept in step with the other classes' chances.
    gone |= {"map_vector", "calibration", "confidence"}
    if name.removeprefix("model-") in REVOTED + RESAMPLED:
        gone |= {*old.data_vars} - {"features", "label", "group", "kept", "baseline", "has_copy"}
    assert_alike(old, today, {*old.variables} & {*stored, "features"} - gone)
    assert old.attrs.keys() <= today.attrs.keys()
    placed = {"out": today.parameters["out"], "model": today.parameters.get("model")}
    assert all(today.parameters[key] == placed.get(key, v) for key, v in old.parameters.items())


def assert_predicts_what_it_did(name, *models, **options):
    old, made = (bd.open_result(f"{kind}-{name}.zarr") for kind in ("predictions", "model"))
    reading = {key: value for key, value in made.reading.items() if key != "scale"}
    rows = bd.read_features(specimens.NEW_ROWS[name], **reading)
    same = set(old.data_vars if options else ["predicted", "neighbor", "score"]) - {"confidence"}
    for model in models:
        assert_alike(old, new := bd.predict(model, rows, **options), same)
        # Its confidence holds, unless the row is novel or another class would be likelier.
        chances, usual = np.sort(new["probability"]), new["novelty"].values <= 0.995
        clear = usual & (chances[:, -1] > chances[:, -2] * 1.001)
        if name not in REVOTED:
            assert clear.mean() > 0.6
            assert_alike(old.isel(sample=clear), new.isel(sample=clear), ["confidence"])
        np.testing.assert_allclose(chances.sum(axis=1), 1)
        assert new["plausible"].values[usual].all()


@pytest.mark.parametrize("name", specimens.NEW_ROWS)
def test_an_old_model_predicts_what_it_did(name):
    assert_predicts_what_it_did(name, path := f"model-{name}.zarr")
    if name == "cells":
        assert_predicts_what_it_did(name, xr.open_zarr(path), strategy="stored-cells")


@pytest.mark.parametrize("name", specimens.NEW_ROWS)
@pytest.mark.sweep
def test_so_it_does_once_opened_or_saved(name, tmp_path):
    bd.save(model := bd.open_result(f"model-{name}.zarr"), tmp_path / "saved")
    assert_predicts_what_it_did(name, model, tmp_path / "saved")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["evaluate", "model-within-class", "predictions-rank"])
def test_it_has_errors_and_a_report(name, tmp_path):
    assert len(bd.errors(f"{name}.zarr")) > 0
    bd.report(f"{name}.zarr", tmp_path / "report.html")
    assert "exact copy" not in (tmp_path / "report.html").read_text()


def test_an_old_model_is_updated_unless_its_transform_read_the_labels():
    old = bd.open_result("model-standard.zarr")
    new = bd.update("model-standard.zarr", remove=old["sample"][0])
    np.testing.assert_array_equal(new["features"], old["features"][1:])
    assert len(new["conformal_score"]) == new.sizes["sample"]
    with pytest.raises(bd.InputError, match="Run tune once more"):
        bd.update("model-within-class.zarr", remove=old["sample"][0])


def test_a_map_is_drawn_from_the_vectors_that_format_1_kept(tmp_path):
    bd.report("evaluate-transformed.zarr", tmp_path / "report.html")
    assert '<img class="map"' in (tmp_path / "report.html").read_text("utf-8")


def test_an_old_model_that_was_edited_is_not_searched_in_its_old_cells(tmp_path):
    model = shutil.copytree("model-cells.zarr", tmp_path / "model")
    zarr.open_array(model / "features", mode="r+")[7] = [500, 500]
    assert bd.predict(model, [[500, 500]], strategy="stored-cells")["neighbor"][0, 0] == 7
    bd.save(bd.open_result(model), tmp_path / "saved")
    assert "index_features" not in bd.open_result(tmp_path / "saved")


def test_old_predictions_are_not_up_to_date_once_their_model_is_edited(tmp_path):
    model = shutil.copytree("model-range.zarr", tmp_path / "model")
    line = f"predict {model} new.csv --no-prefect --out predictions-range.zarr"
    assert "is up to date" in "".join(cli(line, code=0)[1:])
    for path in model.rglob("*"):
        os.utime(path, (1e9, 1e9))
    zarr.open_array(model / "features", mode="r+")[0] = 500
    assert "has since changed" in cli(line).err


def test_it_can_be_queried_searched_and_built_on(tmp_path):
    found = bd.nearest_neighbors(bd.read_features("features.zarr"), k=2)
    nearest = found["gallery_id"].values[found["neighbor"].sel(sample="007")]
    assert bd.neighbors("knn.zarr", ["007"])["neighbor"].tolist() == nearest.tolist()
    cli(f"{specimens.JOBS['knn']} --no-prefect --previous knn.zarr --out {tmp_path / 'next'}")
    assert bd.open_result(tmp_path / "next").incremental["old_rows"] == 12


@pytest.mark.parametrize("name", ["model-cells", "model-within-class"])
def test_a_store_that_is_replaced_keeps_none_of_its_arrays(name, tmp_path):
    out = shutil.copytree(f"{name}.zarr", tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    result = bd.nearest_neighbors(np.eye(3), out=out, overwrite=True)
    assert {path.name for path in out.iterdir()} == {*result.variables, "zarr.json", "notes.txt"}


def edited(path, change):
    root = json.loads((file := Path(path) / "zarr.json").read_text())
    change(root["attributes"])
    file.write_text(json.dumps(root))


def test_an_option_that_a_store_lacks_is_not_taken_to_have_todays_default(tmp_path):
    bd.nearest_neighbors(np.eye(3), out=tmp_path / "r")
    edited(tmp_path / "r", lambda attributes: attributes["parameters"].pop("transform"))
    with pytest.raises(bd.InputError, match=r"another job \(transform was None and is now 'none'"):
        bd.nearest_neighbors(np.eye(3), out=tmp_path / "r")


def test_a_newer_format_is_refused(tmp_path):
    bd.nearest_neighbors(np.eye(3), out=tmp_path / "r")
    edited(tmp_path / "r", lambda attributes: attributes.update(format_version=3))
    with pytest.raises(bd.InputError, match="Upgrade bregdask"):
        bd.open_result(tmp_path / "r")
