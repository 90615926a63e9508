"""Reading a text file by lines, by blocks of whole lines, or as the words on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.formats.files import decoded, open_bytes, size_of
from bregdask._data.formats.text.dialect import MAX_LINE
from bregdask._errors import InputError
from bregdask._store.paths import public_name

BLOCK = 2**23


class SplitLines(NamedTuple):
    """Lines of words between spaces. One with no word is left out."""

    words: pa.Array
    counts: np.ndarray  # on each line
    lines: np.ndarray  # their numbers in the file, from 1


class Lines:
    """Each way of reading goes on from where the last stopped."""

    def __init__(self, url: str, text: IO[str], file: IO[bytes]) -> None:
        self.name, self.text, self._file, self._size = public_name(url), text, file, size_of(url)

    def __iter__(self) -> Iterator[str]:
        return iter(self.line, "")

    def done(self) -> float:
        """The fraction of the file that has been read."""
        return self._file.tell() / self._size

    def line(self, begun: int = 0) -> str:
        """The next line, or the rest of one of which so many characters were read."""
        line = self.text.readline(MAX_LINE + 1)
        if begun + len(line) > MAX_LINE:
            raise InputError(
                f"{self.name} has a line of more than {MAX_LINE:,} characters, which is the limit. "
                "Put each sample on a line of its own, or save the table as Parquet or .npy."
            )
        return line

    def blocks(self, fraction: float = 1) -> Iterator[str]:
        """Whole lines, with about this fraction of the usual number of characters."""
        while block := self.text.read(int(BLOCK * fraction) or 1):
            yield block + self.line(len(block) - block.rfind("\n") - 1)

    def words(self, comment: str, before: int = 0) -> Iterator[SplitLines]:
        """Those of each block, where so many lines were read `before`."""
        for block in self.blocks():
            lines = pc.split_pattern(pa.array([block.removesuffix("\n")]), "\n").flatten()
            if comment in block:
                lines = pc.replace_substring_regex(lines, f"{comment}.*", "")
            lines = pc.utf8_trim_whitespace(lines)
            filled = np.flatnonzero(pc.binary_length(lines).to_numpy())
            words = pc.utf8_split_whitespace(lines.take(filled))
            if len(filled):
                yield SplitLines(words.flatten(), np.diff(words.offsets), before + 1 + filled)
            before += len(lines)


@contextmanager
def open_lines(url: str, encoding: str | None) -> Iterator[Lines]:
    with open_bytes(url) as (stream, file):
        yield Lines(url, decoded(stream, encoding), file)
