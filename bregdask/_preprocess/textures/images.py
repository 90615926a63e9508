"""Finding and decoding the images in a folder that has one sub-folder for each class."""

from collections.abc import Iterator
from contextlib import contextmanager
from errno import EINVAL
from io import BytesIO
from pathlib import PurePosixPath

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bregdask._errors import InputError
from bregdask._store import paths
from bregdask._store.patterns import matching

MAX_PIXELS = 50_000_000
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF")

# Pillow's decoders report a broken file with any of these.
_DECODING_FAULTS = (OSError, ValueError, SyntaxError, EOFError)


class ImageFolder:
    """Files are named by their path from the folder, with forward slashes."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.filesystem, self.root = paths.resolve(url)
        self.root = self.root.rstrip("/")

    def names(self) -> list[str]:
        """Every file that is not hidden, sorted. Files and class folders may be links."""
        if not self.filesystem.isdir(self.root):
            raise InputError(
                f"{self.url} is not a folder. Give one with a sub-folder of images for each class."
            )
        top = list(matching(self.filesystem, self.root, ["*"]))
        below = matching(self.filesystem, self.root, ["*", "**", "*"])
        found = [entry["name"] for entry in top if entry["type"] == "file"]
        found += [e["name"] for e in top if e.get("islink") and self.filesystem.isfile(e["name"])]
        found += [entry["name"] for entry in below if entry["type"] != "directory"]
        return sorted(path[len(self.root) + 1 :] for path in set(found) if not path.endswith("/"))

    def is_image(self, name: str) -> bool:
        """Judge a file by its header. One that is named like an image has to be one."""
        named_so = Image.registered_extensions().get(PurePosixPath(name).suffix.lower()) in FORMATS
        with self._reading(name) as path, self.filesystem.open(path, block_size=2**16) as file:
            try:
                width, height = Image.open(file, formats=FORMATS).size
            except _DECODING_FAULTS as error:
                if getattr(error, "errno", None) not in (None, EINVAL):
                    raise  # The storage failed, not the file.
                if named_so:
                    raise self._damaged(name, error) from None
                return False
            except Image.DecompressionBombError:
                raise self._too_large(name, "") from None
        if name != name.encode(errors="replace").decode():
            raise InputError(f"{self.url}: the name {name!a} is not valid UTF-8. Rename the file.")
        if width * height > MAX_PIXELS:
            raise self._too_large(name, f" is {width:,} × {height:,} and")
        return True

    def content(self, name: str) -> bytes:
        with self._reading(name) as path:
            return self.filesystem.cat_file(path)

    def pixels(self, name: str) -> tuple[np.ndarray, int]:
        """The first frame as a viewer would turn it, in RGB without transparency; and its white."""
        content = self.content(name)
        try:
            image: Image.Image = Image.open(BytesIO(content), formats=FORMATS)
            ImageOps.exif_transpose(image, in_place=True)
            if not image.mode.startswith(("I", "F")):
                return np.asarray(image.convert("RGBA"))[..., :3], 255
            grey = np.asarray(image)
        except _DECODING_FAULTS as error:
            raise self._damaged(name, error) from None
        white = 1 if image.mode == "F" else 65535
        if not 0 <= grey.min() <= grey.max() <= white:
            raise InputError(
                f"{self.url}/{name} has values from {grey.min():g} to {grey.max():g}, and an image "
                f"of type {grey.dtype.name} must lie between 0 and {white}. Rescale it."
            )
        return np.broadcast_to(grey[..., None], (*grey.shape, 3)), white

    @contextmanager
    def _reading(self, name: str) -> Iterator[str]:
        try:
            yield f"{self.root}/{name}"
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(
                f"{self.url}/{name} cannot be read ({error.strerror or type(error).__name__}). "
                "Make it a readable file, or remove it."
            ) from None

    def _damaged(self, name: str, error: Exception) -> InputError:
        cause = "it has no image header" if isinstance(error, UnidentifiedImageError) else error
        return InputError(f"{self.url}/{name} is damaged: {cause}. Replace it, or remove it.")

    def _too_large(self, name: str, size: str) -> InputError:
        return InputError(
            f"{self.url}/{name}{size} has more than the limit of {MAX_PIXELS:,} pixels. "
            "Crop it, or scale it down."
        )
