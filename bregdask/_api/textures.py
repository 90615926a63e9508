"""The `textures` command: a folder of images, one sub-folder a class, as a feature set."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Annotated, Unpack

from pydantic import Field

from bregdask._api.calling import call
from bregdask._api.command import Command
from bregdask._api.ingest import IngestJob
from bregdask._api.parameters import Location, Storing, takes
from bregdask._options import Traits

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._runtime.job.inputs import Input
    from bregdask._tasks.context import Context
    from bregdask._tasks.digests import Digests


class TexturesJob(Command):
    """Turn a folder of images, one sub-folder a class, into a feature store."""

    name = "textures"
    example = "images --out features.zarr"
    kinds = IngestJob.kinds
    summary = staticmethod(IngestJob.summary)

    folder: Annotated[str, Traits("FOLDER", positional=True, path=True)] = Field(
        description="Folder with one sub-folder of images for each class."
    )
    levels: int = Field(3, ge=1, le=8, description="Levels of the wavelet transform.")
    bins: int = Field(16, ge=1, le=256, description="Histogram bins for each of H, S and V.")

    @property
    def keeps_chunks(self) -> bool:
        return True

    def read_by_workers(self, inputs: list[Input]) -> list[str]:
        from bregdask._store.paths import absolute

        return [absolute(self.folder)]

    def fingerprint(self, inputs: list[Input], digests: Digests) -> str:
        from bregdask._preprocess.textures.folder import hash_images

        return hash_images(self.folder)

    def compute(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        from bregdask._data.features import describe
        from bregdask._preprocess.textures.folder import feature_set

        features = feature_set(self.folder, self.levels, self.bins, context.monitor)
        logging.getLogger("bregdask").info("%s", describe(features))
        return features


@takes(Storing)
def textures(
    folder: Location, *, levels: int = 3, bins: int = 16, **options: Unpack[Storing]
) -> xr.Dataset:
    """Wavelet and colour features of each image in a folder, with its sub-folder as its label.

    Parameters
    ----------
    folder
        A path or an fsspec URL, with one sub-folder of images for each class.
    levels
        Levels of the dual-tree complex wavelet transform, from 1 to 8.
    bins
        Histogram bins for each of hue, saturation and value, from 1 to 256.

    Returns
    -------
    A feature set, with each image's path from the folder as its id.

    Examples
    --------
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> for name, spread in [("fine", 10), ("rough", 80)]:
    ...     Path("images", name).mkdir(parents=True)
    ...     Image.effect_noise((64, 64), spread).save(f"images/{name}/1.png")
    >>> bd.textures("images")["sample"].values.tolist()
    ['fine/1.png', 'rough/1.png']
    """
    return call(TexturesJob, locals())
