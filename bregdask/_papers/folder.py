"""The folder that an experiment's files go to."""

import fsspec

from bregdask._errors import InputError, option


class Folder:
    """Made at once, so that a bad path costs no computing. Other files in it are left alone."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._filesystem, self._path = fsspec.url_to_fs(url)
        self._written: list[str] = []
        try:
            self._filesystem.makedirs(self._path, exist_ok=True)
        except OSError as error:
            raise self._unusable(error) from None

    def write(self, name: str, content: bytes) -> None:
        try:
            self._filesystem.pipe_file(f"{self._path}/{name}", content)
        except OSError as error:
            raise self._unusable(error) from None
        self._written.append(name)

    def receipt(self) -> str:
        return f"Wrote {', '.join(self._written)} to {self._url}"

    def _unusable(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot write to the folder {self._url}: {error.strerror or error}. "
            f"Choose another {option('out')}."
        )
