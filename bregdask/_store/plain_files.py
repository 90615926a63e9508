"""Pages, plots and tables that are written anew each time, but never over someone else's file."""

from bregdask._errors import InputError
from bregdask._store import paths

PNG_METADATA = {"Software": "bregdask"}
PNG_MARK = b"tEXtSoftware\0bregdask"
_HEAD_BYTES = 1024


def write_own(url: str, content: bytes, mark: bytes) -> None:
    """A file is replaced only if it is empty, or has near its start the `mark` of such a file."""
    filesystem, path = paths.resolve(url)
    try:
        taken = filesystem.isfile(path) and filesystem.size(path)
        if taken and mark not in filesystem.cat_file(path, 0, _HEAD_BYTES):
            raise InputError(
                f"{url} already exists and is not bregdask's, so it is left alone. Choose "
                "another path, or delete it."
            )
        paths.makedirs(paths.absolute(url).rpartition("/")[0] or "/")
        with paths.atomic_write(url) as file:
            file.write(content)
    except OSError as error:
        raise InputError(
            f"Cannot write {url}: {error.strerror or error}. Choose another path."
        ) from None
