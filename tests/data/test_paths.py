"""Outputs at paths and URLs, and what a failed or misplaced one leaves behind."""

import os
from uuid import uuid4

import fsspec
import pandas as pd
import pytest
from trees import X, frame

import bregdask as bd


@pytest.fixture(params=["path", "file URL", "memory"])
def folder(request, tmp_path):
    urls = {"path": str(tmp_path), "file URL": tmp_path.as_uri(), "memory": f"memory://{uuid4()}"}
    yield urls[request.param]
    filesystem, path = fsspec.url_to_fs(urls[request.param])
    filesystem.rm(path, recursive=True)


def test_a_store_is_written_listed_and_replaced(folder):
    url = f"{folder}/deep/R.zarr"
    bd.nearest_neighbors(bd.as_features(frame(), "kind"), out=url)
    assert len(bd.runs(folder)) == 1
    bd.nearest_neighbors(X[:3], out=url, overwrite=True)
    found = bd.open_result(url)
    assert (found.sizes["sample"], "label" in found) == (3, False)
    filesystem, path = fsspec.url_to_fs(url)
    assert not filesystem.exists(f"{path}/label")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fail(*args, **options):
        raise OSError("full")

    (tmp_path / "R.csv").write_text("old")
    found = bd.nearest_neighbors(X)
    monkeypatch.setattr(pd.DataFrame, "to_csv", fail)
    with pytest.raises(bd.TransientError, match="full"):
        bd.export(found, tmp_path / "R.csv", overwrite=True)
    assert (tmp_path / "R.csv").read_text() == "old"
    assert os.listdir(tmp_path) == ["R.csv"]


def test_an_input_inside_the_output_is_found_through_links(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name in ("out", "newer"):
        os.mkdir(name)
        frame().to_csv(f"{name}/table.csv", index=False)
    os.symlink("out", "link")
    refused = command("ingest", tmp_path / "link/table.csv", label="kind", out="out/", status=2)
    assert "is an input" in refused
    command("ingest", "newer/table.csv", label="kind", out="new")
    assert bd.open_result("new")["features"].values.tolist() == X
