"""Text whose lines are words between spaces, as LIBSVM and Matrix Market have them."""

from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.formats.text.delimited import read_blocks


class Words(NamedTuple):
    """Those of some lines. A line with no word is left out."""

    words: pa.Array
    counts: np.ndarray  # on each line
    lines: np.ndarray  # their numbers in the file, from 1


def blocks_of_words(text: IO[str], name: str, comment: str, before: int = 0) -> Iterator[Words]:
    """The rest of a text, of which so many lines were read `before`."""
    for block in read_blocks(text, name):
        lines = pc.split_pattern(pa.array([block.removesuffix("\n")]), "\n").flatten()
        if comment in block:
            lines = pc.replace_substring_regex(lines, f"{comment}.*", "")
        lines = pc.utf8_trim_whitespace(lines)
        filled = np.flatnonzero(pc.binary_length(lines).to_numpy())
        words = pc.utf8_split_whitespace(lines.take(filled))
        if len(filled):
            yield Words(words.flatten(), np.diff(words.offsets), before + 1 + filled)
        before += len(lines)
