"""Commands whose work lies in writing their result keep the chunks that they have written."""

import dask
import numpy as np
import pytest
import xarray as xr
from PIL import Image
from runtime import hooks

import bregdask as bd


def normals(path):
    x = np.random.default_rng(0).random((23, 3))
    return lambda **how: bd.normals(x, "l2", block_rows=5, **how)


def textures(path):
    for number in range(23):
        (path / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((16, 16), 9 + number).save(path / f"{number % 2}/{number}.png")
    return lambda **how: bd.textures(path, levels=1, **how)["features"]


@pytest.mark.parametrize("command", [normals, textures])
def test_only_the_missing_chunks_are_made_on_resuming(command, tmp_path, monkeypatch):
    compute, written = command(tmp_path / "input"), []

    def interrupted_once(write, target, block, block_id=None):
        written.append(block_id)
        if len(written) == 4:
            raise KeyboardInterrupt
        return write(target, block, block_id)

    hooks.replace(monkeypatch, chunk_images=5)
    hooks.wrap(monkeypatch, "write_chunk", interrupted_once)
    with dask.config.set(scheduler="sync"), pytest.raises(KeyboardInterrupt):
        compute(out=tmp_path / "R.zarr")
    xr.testing.assert_equal(compute(out=tmp_path / "R.zarr").load(), compute().load())
    assert len(written) == 3 + 1 + 2
    assert len(set(written)) == 5
