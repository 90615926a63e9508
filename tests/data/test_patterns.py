"""Patterns find what a shell's do."""

import errno
import glob
import os

import pytest
from fsspec.implementations.local import LocalFileSystem

import bregdask as bd

FILES = ["a.csv", ".b.csv", "x/c.csv", "x/.d.csv", "x/y/e.csv", ".z/f.csv", "x/.w/g.csv", "v/c.csv"]


@pytest.fixture
def data(tmp_path):
    for name in FILES:
        (path := tmp_path / ".data" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("a,b\n1.5,2\n")
    return tmp_path / ".data"


@pytest.mark.parametrize(
    "pattern", ["*.csv", "**/*.csv", "*/c.csv", "?/y/*", ".*.csv", "**/.*/*.csv", "[vx]/**/c.csv"]
)
def test_hidden_files_and_folders_are_matched_only_by_a_dot(data, pattern):
    names = [file["name"] for file in bd.read_features(data / pattern).attrs["files"]]
    assert names == sorted(glob.glob(os.fspath(data / pattern), recursive=True))


@pytest.mark.parametrize(
    ("fault", "raised"), [(errno.EACCES, bd.InputError), (errno.EBUSY, OSError)]
)
def test_a_folder_that_cannot_be_listed_stops_the_run(data, monkeypatch, fault, raised):
    listing = LocalFileSystem.ls

    def ls(self, path, **options):
        if path.endswith("/x/y"):
            raise OSError(fault, "Refused", path)
        return listing(self, path, **options)

    monkeypatch.setattr(LocalFileSystem, "ls", ls)
    with pytest.raises(raised, match="x/y"):
        bd.read_features(data / "**/*.csv")
    assert bd.read_features(data / "*/*.csv").sizes["sample"] == 2
