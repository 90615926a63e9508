"""MATLAB, HDF5, Arrow, safetensors, .fvecs, and Zarr as other programs pack and zip it."""

import shutil
import uuid

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import xarray as xr
import zarr
from trees import KINDS, X, frame, read, safetensors, save_mat_hdf5, vecs

import bregdask as bd


@pytest.fixture(autouse=True)
def small_batches(shrink):
    shrink(batch_bytes=8 * 3 * 3)


def save_mat(path, variables):
    def plain(value):
        if isinstance(value, dict):
            return {key: plain(field) for key, field in value.items()}
        return np.array(value, object)[:, None] if isinstance(value, tuple) else value

    scipy.io.savemat(path, plain(variables), do_compression=True)


@pytest.mark.sweep
@pytest.mark.parametrize("save", [save_mat, save_mat_hdf5])
@pytest.mark.parametrize(
    ("gnd", "labels"),
    [
        ([[1.0], [2], [1], [2]], list("1212")),
        ([1, 2, 1, 2], list("1212")),
        ((1.0, 2.0, 1.0, 2.5), ["1", "2", "1", "2.5"]),
        (("oak", "frêne", "oak", "frêne"), ["oak", "frêne"] * 2),
        (["oak ", "pine", "oak ", "pine"], ["oak", "pine"] * 2),
    ],
    ids=["column", "row", "cells of numbers", "cells of text", "char matrix"],
)
def test_matlab(tmp_path, save, gnd, labels):
    save(path := tmp_path / "x.mat", {"fea": X, "gnd": gnd, "n": 4.0, "about": "four trees"})
    assert read(path, label="gnd") == (X, {"label": labels})


@pytest.mark.parametrize("save", [save_mat, save_mat_hdf5])
def test_matlab_structs_and_samples_in_columns(tmp_path, refusal, save):
    save(path := tmp_path / "x.mat", {"set": {"x": X, "y": [1, 2, 1, 2]}, "t": np.transpose(X)})
    assert read(path, features="set/x", label="set/y") == (X, {"label": list("1212")})
    assert "save it transposed" in refusal(path, features="t", label="set/y")
    assert "Did you mean 'set/y'" in refusal(path, features="set/x", label="set.y")


@pytest.mark.parametrize("save", [save_mat, save_mat_hdf5])
def test_matlab_cells_of_matrices_are_no_labels(tmp_path, refusal, save):
    save(path := tmp_path / "x.mat", {"x": X, "y": ("a", "b", "c", np.eye(2))})
    assert "cell2mat" in refusal(path, label="y")


def test_hdf5_as_ann_benchmarks_saves_it(tmp_path, refusal):
    with h5py.File(path := tmp_path / "x.hdf5", "w") as file:
        file.attrs["distance"] = "euclidean"
        file.create_dataset("train", data=X, dtype=">f4", chunks=(3, 2), compression="gzip")
        file["test"], file["neighbors"], file["distances"] = X[:2], [[0], [1]], [[0.0], [0.0]]
        file["about/kind"], file["about/name"] = KINDS, np.array(list("wxyz"), "S")
    assert "'test' (2, 3), 'train' (4, 3), and one array" in refusal(path)
    assert read(path, features="test").values == X[:2]
    found = read(path, features="/train", label="about/kind", id="about/name")
    assert found == (X, {"id": list("wxyz"), "label": KINDS})


def test_hdf5_whose_values_are_not_all_there(tmp_path, refusal):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file.create_dataset("half", (4, 3), "f8", chunks=(1, 3))[:2] = X[:2]
        file.create_dataset("unwritten", (4, 3), "f8")
        file.create_dataset("outside", data=X, external=[(tmp_path / "values", 0, 96)])
        file.create_dataset("ragged", (4, 1), h5py.vlen_dtype("f8"))
        file["linked"] = h5py.ExternalLink("other.h5", "x")
    assert "2 of 4 chunks are not stored" in refusal(path, features="half")
    assert read(path, features="half", absent_chunks="fill").values == X[:2] + [[0, 0, 0]] * 2
    assert "1 of 1 chunks are not stored" in refusal(path, features="unwritten")
    assert "in other files" in refusal(path, features="outside")
    assert "unequal length" in refusal(path, features="ragged")
    assert "no array 'linked'" in refusal(path, features="linked")


def test_one_block_of_a_pandas_store_is_not_taken_for_the_frame(tmp_path, refusal):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file["frame/block0_values"] = X
        file["frame"].attrs["pandas_type"] = "frame"
    assert "pandas HDFStore" in refusal(path)


PACKINGS = [
    {"dtype": "int16", "scale_factor": 0.25, "add_offset": 100.0, "_FillValue": -9999},
    {"dtype": "uint8", "scale_factor": 0.1, "_FillValue": 255},
    {"dtype": "float32", "_FillValue": -1.0},
    {"dtype": "float64", "missing_value": 1e20, "_FillValue": None},
]


@pytest.mark.sweep
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("packing", PACKINGS)
def test_packed_zarr_is_decoded_as_xarray_decodes_it(tmp_path, refusal, packing, version):
    table = xr.Dataset({"x": (("row", "column"), X)})
    options = {"encoding": {"x": packing}, "zarr_format": version, "consolidated": False}
    table.to_zarr(path := tmp_path / "x.zarr", **options)
    expected = xr.open_zarr(path, consolidated=False)["x"].values.tolist()
    assert read(path).values == read(path / "x").values == expected
    np.testing.assert_allclose(expected, X, atol=0.051)
    table.where(table != 6).to_zarr(path := tmp_path / "gap.zarr", **options)
    assert "row 2 (from 0), column 2" in refusal(path)


def test_packed_netcdf4(tmp_path):
    with h5py.File(path := tmp_path / "x.nc", "w") as file:
        file["x"] = (np.array(X) * 4 - 400).astype("i2")
        file["x"].attrs.update(scale_factor=[0.25], add_offset=[100.0], _FillValue=[-9999])
    assert read(path).values == X


@pytest.mark.sweep
@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("location", ["start", "end"])
@pytest.mark.parametrize(("written", "absent"), [(4, 0), (2, 2), (1, 3)])
def test_chunks_that_a_shard_lacks(tmp_path, refusal, written, absent, location, zipped):
    shards = {"shape": (3, 3), "index_location": location}
    path = tmp_path / "x.zarr"
    array = zarr.create_array(
        path, name="x", shape=(4, 3), dtype="f8", chunks=(1, 3), shards=shards
    )
    array[:written] = X[:written]
    path = shutil.make_archive(path, "zip", path) if zipped else path
    found = read(path, absent_chunks="fill" if absent else None)
    assert found.values == X[:written] + [[0, 0, 0]] * absent
    if absent:
        assert f"{absent} of 4 chunks are not stored" in refusal(path)


@pytest.mark.sweep
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("inside", [".", "x.zarr"])
def test_zipped_zarr_with_or_without_its_folder(tmp_path, caplog, inside, version):
    zarr.create_array(tmp_path / "x.zarr", data=np.array(X), chunks=(3, 2), zarr_format=version)
    top = tmp_path / "x.zarr" if inside == "." else tmp_path
    assert read(shutil.make_archive(tmp_path / "x", "zip", top, inside)).values == X
    assert not caplog.text


def test_arrays_deeper_in_a_zarr_group(tmp_path):
    for name, values in {"top": np.eye(2), "set/x": np.array(X), "set/y": np.arange(4)}.items():
        zarr.create_array(tmp_path / "x.zarr", name=name, data=values)
    assert read(tmp_path / "x.zarr").values == [[1, 0], [0, 1]]
    assert read(tmp_path / "x.zarr", features="set/x", id="set/y") == (X, {"id": list("0123")})


@pytest.mark.sweep
@pytest.mark.parametrize(
    "lists",
    [
        pa.array(X),
        pa.array(X, pa.large_list(pa.float32())),
        pa.array(X, pa.list_view(pa.float64())),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(X, "f2")),
    ],
    ids=lambda lists: str(lists.type)[:12],
)
def test_arrow_columns_of_lists(tmp_path, lists):
    kinds = pa.array(KINDS, pa.string_view())
    table = pa.table({"tags": [["a"]] * 4, "v": lists, "other": X[::-1], "kind": kinds})
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(path := tmp_path / "x.arrow", table.schema, options=options) as writer:
        writer.write(table)
    assert read(path, features="v", label="kind") == (X, {"label": KINDS})


def test_feather_from_pandas(tmp_path):
    frame().astype({"kind": "category"}).to_feather(tmp_path / "x.feather")
    assert read(tmp_path / "x.feather", label="kind") == (X, {"label": KINDS})


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16)], ids=str)
def test_parquet_uuids_are_ids(tmp_path, kind):
    ids = [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in "wxyz"]
    table = pa.table({"key": pa.array([each.bytes for each in ids], kind), "v": X})
    pq.write_table(table, path := tmp_path / "x.parquet", store_schema=False)
    for features in (
        bd.read_features(path, id="key"),
        bd.as_features(table.to_pandas(), ids="key"),
    ):
        assert features["sample"].values.tolist() == list(map(str, ids))


def test_safetensors(write, refusal):
    upper_halves = np.array(X, "<f4").view("<u2")[:, 1::2]
    tensors = {
        "brain": ("BF16", upper_halves),
        "half": ("F16", np.array(X, "<f2")),
        "small": ("F8_E4M3", np.ones((4, 3), "u1")),
        "y": ("I64", np.array([1, 2, 1, 2], "<i8")),
    }
    path = write(safetensors(**tensors))
    for name in ("brain", "half"):
        assert read(path, features=name, label="y") == (X, {"label": list("1212")})
    assert "type F8_E4M3" in refusal(path, features="small")


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "f4"), ("ivecs", "i4"), ("BVECS", "u1")])
def test_vecs_keep_their_type(write, suffix, dtype):
    x = np.multiply(X, 4).astype(dtype)
    values = bd.read_features(write(vecs(x, dtype), f"x.{suffix}"))["features"].values
    np.testing.assert_array_equal(values, x, strict=True)


def test_vecs_of_unequal_length(write, refusal):
    content = vecs([[1, 2, 3], [1], [1, 2, 3, 4, 5]], "f4")
    assert "row 1 has 1 values, not 3" in refusal(write(content, "x.fvecs"))


@pytest.mark.parametrize("suffix", ["hdf5", "mat", "ivecs", "arrow"])
def test_labels_from_a_file_of_one_array(tmp_path, suffix):
    np.save(tmp_path / "x.npy", X)
    path, y = tmp_path / f"y.{suffix}", [1, 2, 1, 2]
    if suffix == "hdf5":
        with h5py.File(path, "w") as file:
            file["y"] = y
    elif suffix == "mat":
        save_mat(path, {"y": y})
    elif suffix == "ivecs":
        path.write_bytes(vecs(np.c_[y], "i4"))
    else:
        frame(kinds=y)[["kind"]].to_feather(path)
    assert bd.read_features(tmp_path / "x.npy", labels=path)["label"].values.tolist() == list(
        "1212"
    )


def test_matlab_version_4(tmp_path):
    scipy.io.savemat(path := tmp_path / "x.mat", {"x": X}, format="4")
    assert read(path).values == X
