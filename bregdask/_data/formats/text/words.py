"""Word vectors as word2vec, fastText and GloVe save them: a word and its values on each line.

Nothing is quoted there, and a word may be any text, such as a quotation mark.
"""

import re
from dataclasses import dataclass
from statistics import mode

from bregdask._data.formats.cells import NUMBER, Cells, is_value
from bregdask._data.formats.text.dialect import Dialect, single_spaced

_ESCAPED = r'"([^" \n]*"")+[^" \n]*"'  # a word that a CSV writer had to quote
_LONG = 8  # so many values are no part of a title


@dataclass(frozen=True)
class Words(Dialect):
    width: int = 0  # the values after each word
    count: int | None = None  # the words, if the first line gives their number

    quote = False

    def cells(self, line: str) -> Cells:
        cells = _split(line)
        if '"' in line and ('"' in "".join(cells[1:]) or re.fullmatch(_ESCAPED, cells[0])):
            cells = Dialect(" ", padded=True).cells(line)
        spaced = len(cells) - self.width  # the largest GloVe set has words with spaces
        if spaced > 1 and (self.count or self.width >= _LONG) and not is_value(cells[spaced - 1]):
            return [" ".join(cells[:spaced]), *cells[spaced:]]
        return cells

    def plain(self, content: bytes) -> bytes | None:
        escaped = b'""' in content and re.search(_ESCAPED.encode(), content)
        return None if escaped else single_spaced(content)


def _split(line: str) -> Cells:
    """Only at ASCII spaces and tabs, since the other spaces are words."""
    return list(filter(None, line.rstrip("\n").replace("\t", " ").split(" ")))


def find_words(lines: list[str]) -> Words | None:
    """The dialect, if these first lines of a file with spaces between its cells are such rows."""
    rows = list(filter(None, map(_split, lines)))
    last = rows[len(rows) // 2 :][-20:]
    if len(rows) < 2:
        return None
    width = mode(map(len, last + rows[1:])) - 1
    last = [cells for cells in last if len(cells) == width + 1]
    numeric = sum(all(map(is_value, cells[1:][:50] + cells[-1:])) for cells in last)
    quoted = sum(len(word) > 2 and word[0] == word[-1] == '"' for word, *_ in last)
    worded = not all(NUMBER.fullmatch(cells[0]) for cells in rows[1:])
    if not width or 2 * numeric <= len(last) or 2 * quoted > len(last):
        return None
    count, *rest = rows[0]
    # With one value, a first row of two whole numbers may be a sample.
    counted = rest == [str(width)] and re.fullmatch(r"[1-9][0-9]{0,17}", count)
    if counted and (width > 1 or (worded and int(count) == len(rows) - 1)):
        return Words(" ", width=width, count=int(count))
    return Words(" ", width=width) if worded else None
