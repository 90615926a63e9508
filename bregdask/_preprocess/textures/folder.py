"""A folder of images, one sub-folder a class, as a feature set. Workers read the files."""

import logging
from collections.abc import Callable
from hashlib import sha256
from itertools import chain, compress
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from bregdask._errors import InputError
from bregdask._monitor import Monitor
from bregdask._preprocess.textures.features import feature_names, texture_features
from bregdask._preprocess.textures.images import ImageFolder
from bregdask._store.schema import build
from bregdask._store.store import chunk_rows

log = logging.getLogger("bregdask")

_MOST_TASKS = 4096
_FEWEST_FILES = 8
_CHUNK_IMAGES = 1024  # An interrupted run loses the chunks that it was working on.


def feature_set(folder: str, levels: int, bins: int, monitor: Monitor) -> xr.Dataset:
    """A lazy feature set, with each image's path from the folder as its id."""
    source = ImageFolder(folder)
    names, others = monitor.stage("Find the images", lambda: _survey(source))
    if others:
        log.info(
            "Passed over what is not an image in a class's sub-folder: %s%s.",
            ", ".join(map(repr, others[:3])),
            f" and {len(others) - 3:,} more" if len(others) > 3 else "",
        )
    columns = feature_names(levels, bins)
    blocks = [
        da.from_delayed(
            dask.delayed(_features)(source, batch, levels, bins), (len(batch), len(columns)), float
        )
        for batch in _batches(names)
    ]
    rows = min(chunk_rows(8 * len(columns)), _CHUNK_IMAGES)
    arrays = {
        "features": da.concatenate(blocks).rechunk((rows, -1)),
        "sample": np.array(names, object),
        "label": np.array([name.partition("/")[0] for name in names], object),
        "feature": np.array(columns, object),
        "source_row": np.arange(len(names)),
    }
    return build("features", arrays)


def hash_images(folder: str) -> str:
    """A hash of the images' names and bytes. It does not depend on where the folder is."""
    source = ImageFolder(folder)
    names, _ = _survey(source)
    digests = _each(lambda n: sha256(n.encode() + b"\0" + source.content(n)).digest(), names)
    return sha256(b"".join(digests)).hexdigest()


def _survey(source: ImageFolder) -> tuple[list[str], list[str]]:
    """The images in the classes' sub-folders, and all other files. Only headers are read."""
    files = source.names()
    nested = [name for name in files if "/" in name]
    images = list(compress(nested, _each(source.is_image, nested)))
    if not images:
        raise InputError(
            f"{source.url} has no sub-folder with an image in it. Put each class's images in a "
            "sub-folder named after the class."
        )
    return images, sorted(set(files) - set(images))


def _batches(names: list[str]) -> list[list[str]]:
    size = max(_FEWEST_FILES, -(-len(names) // _MOST_TASKS))
    return [names[start : start + size] for start in range(0, len(names), size)]


def _each(work: Callable[[str], Any], names: list[str]) -> list[Any]:
    task = dask.delayed(lambda batch: [work(name) for name in batch])
    return list(chain.from_iterable(dask.compute(*map(task, _batches(names)))))


def _features(source: ImageFolder, names: list[str], levels: int, bins: int) -> np.ndarray:
    return np.array([texture_features(*source.pixels(name), levels, bins) for name in names])
