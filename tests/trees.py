"""One small table, saved in each format, and a way to read it as plain lists."""

import io
import json
import shutil
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.io
import zarr

import bregdask as bd

X = [[1.5, 0, 2], [0, 3.25, 4], [5, 6, 0], [0.5, 0, 7.75]]
KINDS = ["oak", "ash", "oak", "ash"]


class Read(NamedTuple):
    values: list
    texts: dict


def read(path, **options):
    """The values, and any ids, labels and groups that the source gave."""
    features = bd.read_features(path, **options)
    roles = {"id": "sample", "label": "label", "group": "group"}
    texts = {role: features[roles[role]].values.tolist() for role in features.attrs["columns"]}
    return Read(features["features"].values.tolist(), texts)


def frame(x=X, kinds=KINDS):
    return pd.DataFrame(x, columns=list("abc")).assign(kind=kinds)


def lines(x, kinds, form, separator=","):
    rows = (separator.join(map(str, row)) for row in x)
    return "".join(form.format(*pair) + "\n" for pair in zip(rows, kinds, strict=True))


def save_arff(path, x, kinds):
    header = "".join(f"@attribute {name} real\n" for name in "abc") + "@attribute kind string\n"
    path.write_text(f"@relation trees\n{header}@data\n" + lines(x, kinds, "{},{}"))


def save_ts(path, x, kinds):
    path.write_text("@classLabel true oak ash\n@data\n" + lines(x, kinds, "{}:{}"))


def save_xlsx(path, x, kinds):
    with open(path, "wb") as file:
        frame(x, kinds).to_excel(file, index=False, engine="openpyxl")


def save_arrow(path, x, kinds, new=pa.ipc.new_file):
    table = pa.table(frame(x, kinds))
    with new(str(path), table.schema) as writer:
        writer.write_table(table, 3)


def save_hdf5(path, x, kinds):
    with h5py.File(path, "w") as file:
        file["x"], file["kind"] = x, kinds


def save_mat(path, x, kinds):
    scipy.io.savemat(path, {"x": x, "kind": np.array(kinds, object)}, appendmat=False)


def save_mat_hdf5(path, variables):
    """As MATLAB's save -v7.3 lays them out."""

    def store(group, name, value):
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for field in value.items():
                store(node, *field)
        elif isinstance(value, tuple):
            cells = file.require_group("#refs#")
            references = [store(cells, str(len(cells)), cell).ref for cell in value]
            node, kind = group.create_dataset(name, data=[references], dtype=h5py.ref_dtype), "cell"
        else:
            value, kind = np.asarray(value), "double"
            if value.dtype.kind == "U":
                value, kind = np.array([list(map(ord, row)) for row in value.flat], "u2"), "char"
            node = group.create_dataset(name, data=np.atleast_2d(value).T)
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for variable in variables.items():
            store(file, *variable)
    with open(path, "r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(124) + b"\x00\x02IM")


def save_zipped_zarr(path, x, kinds):
    zarr.save_group(f"{path}.zarr", x=np.array(x), kind=np.array(kinds, "T"))
    shutil.move(shutil.make_archive(str(path), "zip", f"{path}.zarr"), path)
    shutil.rmtree(f"{path}.zarr")


def save_npz(path, x, kinds):
    with open(path, "wb") as file:
        np.savez(file, x=x, kind=kinds)


def safetensors(**tensors):
    """Each tensor is its type's name and an array with its bytes."""
    header, content = {"__metadata__": {"format": "pt"}}, io.BytesIO()
    for name, (kind, array) in tensors.items():
        offsets = [content.tell(), content.tell() + content.write(array.tobytes())]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + content.getvalue()


def vecs(x, dtype):
    return b"".join(len(row).to_bytes(4, "little") + np.array(row, dtype).tobytes() for row in x)


# Each has its labels under the name "kind", or as its own.
LABELLED = {
    "csv": lambda path, x, kinds: frame(x, kinds).to_csv(path, index=False),
    "lists": lambda path, x, kinds: path.write_text("v,kind\n" + lines(x, kinds, '"[{}]",{}')),
    "arff": save_arff,
    "ts": save_ts,
    "xlsx": save_xlsx,
    "parquet": lambda path, x, kinds: frame(x, kinds).to_parquet(path),
    "arrow": save_arrow,
    "arrows": lambda path, x, kinds: save_arrow(path, x, kinds, pa.ipc.new_stream),
    "npz": save_npz,
    "hdf5": save_hdf5,
    "mat": save_mat,
    "mat73": lambda path, x, kinds: save_mat_hdf5(path, {"x": x, "kind": tuple(kinds)}),
    "zarrzip": save_zipped_zarr,
}
UNLABELLED = {
    "vec": lambda path, x, _: path.write_text(
        f"{len(x)} 3\n" + lines(x, [f"w{row[0]}" for row in x], "{1} {0} ", " ")
    ),
    "safetensors": lambda path, x, _: path.write_bytes(safetensors(x=("F32", np.array(x, "<f4")))),
    "fvecs": lambda path, x, _: path.write_bytes(vecs(x, "<f4")),
}
