"""Writing a dataset with one huge variable, keeping the chunks that an interrupted run wrote.

A chunk appears whole or not at all and ends in its checksum, so the chunks are their own record of
progress.
"""

import warnings
from collections import defaultdict
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
import zarr

from bregdask._store import paths, store
from bregdask._store.integrity import unsound


def written_bytes(url: str) -> int:
    """What an interrupted run left at `url`."""
    filesystem, path = paths.resolve(url)
    return int(filesystem.du(path)) if paths.listdir(url) else 0


def write_resumably(dataset: xr.Dataset, url: str) -> None:
    """As `store.write_dataset`, into a folder that only this same dataset was ever written to.

    Its largest variable is a Dask matrix. The others are loaded, and written anew.
    """
    name = str(max(dataset.data_vars, key=lambda each: (dataset[each].ndim, dataset[each].size)))
    matrix, folder = dataset[name].data, f"{url}/{name}"
    layout = paths.read_json(f"{folder}/zarr.json")
    same = layout and layout["chunk_grid"]["configuration"]["chunk_shape"] == [*matrix.chunksize]
    for entry in paths.listdir(url) - ({name} if same else set()):
        paths.remove(f"{url}/{entry}")
    paths.remove(f"{folder}/zarr.json")

    small = dataset.drop_vars(name).compute()
    with warnings.catch_warnings():
        # Zarr sees the kept chunks before their metadata is written again.
        warnings.filterwarnings("ignore", f"Object at {name} is not recognized")
        store.write_dataset(dataset.assign(small.data_vars), url, lazy_chunks=False)
    target = zarr.open_array(store.zarr_store(url), path=name, mode="r+")
    target = target.with_config({"write_empty_chunks": True})
    writes = da.map_blocks(
        partial(_write, target), matrix, chunks=(1, 1), name=f"write-{name}", meta=np.empty((0, 0))
    )
    if not (sound := _sound_chunks(f"{folder}/c")):
        writes.compute()
        return
    missing = defaultdict(list)
    for i, j in np.ndindex(matrix.numblocks):
        if f"{i}/{j}" not in sound:
            missing[i].append(j)
    dask.compute(*(writes.blocks[i, columns] for i, columns in missing.items()))


def _write(target: zarr.Array[Any], block: np.ndarray, block_id: Any = None) -> np.ndarray:
    target.set_block_selection(block_id, block)
    return np.zeros((1, 1))


def _sound_chunks(url: str) -> set[str]:
    """The chunks in a folder that pass their checksums, which the workers check."""
    filesystem, path = paths.resolve(url)
    keys = [file.removeprefix(path).lstrip("/") for file in filesystem.find(path)]
    for key in [key for key in keys if key.endswith(".partial")]:  # a write that was cut short
        paths.remove(f"{url}/{key}")
        keys.remove(key)
    return set(keys) - set(unsound(url, keys))
