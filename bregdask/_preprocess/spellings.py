"""Labels and categories that differ only in case, spaces or how a number or a boolean is spelt."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache

_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # NFKC would make x² x2 too
_BOOLEANS = {"true": 1, "false": 0}
# With a leading zero it is a code, such as 007.
_WHOLE = re.compile(r"([-+]?(?:0|[1-9][0-9]{0,99}))(?:\.0*|,0{1,2})?")
_REAL = re.compile(r"[-+]?((0|[1-9][0-9]*)([.,][0-9]+)?|\.[0-9]+)(e[-+]?[0-9]{1,2})?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


@lru_cache(2**14)
def canonical(text: str) -> str | float:
    """What all the spellings of one label have in common. A full stop at its end is no part."""
    words = " ".join(unicodedata.normalize("NFC", text).translate(_FULL_WIDTH).casefold().split())
    bare = re.sub(r"(?<![0-9]) | (?![0-9])", "", words).removesuffix(".")  # 1 2 is not 12
    if whole := _WHOLE.fullmatch(bare):
        return int(whole[1])
    if _REAL.fullmatch(bare) and not _THOUSANDS.fullmatch(bare):
        return float(bare.replace(",", "."))
    return _BOOLEANS.get(bare, bare or text)


def commonest(counts: Mapping[str, int]) -> dict[str, str]:
    """The spelling that replaces each of the rarer ones. The order of the rows has no say."""
    ranked = sorted(counts, key=lambda text: (-counts[text], len(text), text))
    kept: dict[str | float, str] = {}
    found = {text: kept.setdefault(canonical(text), text) for text in ranked if text.strip()}
    return {text: usual for text, usual in found.items() if text != usual}


def spelt_like(texts: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """The known spelling for each of the texts that has another."""
    names = dict.fromkeys(known)
    usual = {canonical(name): name for name in names}
    return {t: usual[key] for t in texts if t not in names and (key := canonical(t)) in usual}
