import os
from uuid import uuid4

import pytest

from bregdask import InputError
from bregdask._store import paths


@pytest.fixture(params=["path", "file URL", "memory"])
def folder(request, tmp_path):
    urls = {"path": str(tmp_path), "file URL": tmp_path.as_uri(), "memory": f"memory://{uuid4()}"}
    yield urls[request.param]
    paths.remove(urls[request.param])


def test_a_folder_is_written_listed_moved_and_removed(folder):
    assert paths.listdir(f"{folder}/old") == set()
    paths.makedirs(f"{folder}/old/deep")
    paths.write_json(f"{folder}/old/deep/a.json", {"a": 1})
    paths.rename_or_copy(f"{folder}/old", f"{folder}/new")
    assert paths.listdir(f"{folder}/new") == {"deep"}
    assert paths.read_json(f"{folder}/new/deep/a.json") == {"a": 1}
    paths.remove(f"{folder}/new")
    assert paths.read_json(f"{folder}/new/deep/a.json") is None


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def write_half():
        with paths.atomic_write(f"{tmp_path}/a.json") as file:
            file.write(b"[2")
            raise OSError("full")

    paths.write_json(f"{tmp_path}/a.json", [1])
    with pytest.raises(OSError, match="full"):
        write_half()
    assert paths.read_json(f"{tmp_path}/a.json") == [1]
    assert os.listdir(tmp_path) == ["a.json"]


def test_containment_follows_links_and_whole_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("out")
    os.symlink("out", "link")
    assert paths.contains("out/", f"{tmp_path}/link/table.csv")
    assert not paths.contains("out", "outer/table.csv")


def test_an_unknown_scheme_is_named_without_its_password():
    with pytest.raises(InputError, match=r"^nowhere://host/x cannot be opened"):
        paths.resolve("nowhere://user:secret@host/x")
