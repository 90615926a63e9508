"""Three sets of wide text vectors, in float32. Each says what to install if it is missing."""

import gzip
import os
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from glosses import glosses
from scipy.sparse import csr_array
from workloads import UnavailableError, _cached, _embed

KERNEL_DOCS = Path(os.environ.get("KERNEL_DOCS", "/usr/share/doc"))
_WINDOW = 12  # words


def _folder_of(package: str) -> Path:
    """Only its data is read, so it needs none of its dependencies."""
    if (spec := find_spec(package)) is None:
        raise UnavailableError(f"install {package}, with --no-deps")
    return Path(spec.origin).parent


def words() -> np.ndarray:
    """The 342,918 × 300 word vectors of spaCy's en_core_web_lg (Explosion)."""
    return _cached("words", lambda: np.load(next(_folder_of("en_core_web_lg").rglob("vectors"))))


def sentences() -> np.ndarray:
    """WordNet's 117,659 glosses, as all-MiniLM-L6-v2's 384 features."""
    return _cached("sentences", lambda: _embed(glosses()[0]))


def labelled_sentences(rows: int = 30_000) -> tuple[np.ndarray, np.ndarray]:
    """Random ones of those, with their 45 classes."""
    texts, classes = glosses()
    some = np.random.default_rng(0).permutation(len(texts))[:rows]
    return _cached(f"sentences-{rows}", lambda: _embed([texts[n] for n in some])), classes[some]


def passages(rows: int = 350_000) -> np.ndarray:
    """Random windows of Linux's documentation, as means of WordLlama's token vectors of 256."""
    return _cached(f"passages-{rows}", lambda: _means(_windows(rows)))


def _windows(rows: int) -> list[str]:
    """Distinct ones, which start at every other word."""
    paths = sorted(KERNEL_DOCS.glob("linux-doc*/Documentation/**/*.gz"))
    found: dict[str, None] = {}
    for path in paths:
        text = re.findall(r"[A-Za-z][\w'-]*", gzip.decompress(path.read_bytes()).decode("latin-1"))
        starts = range(0, len(text) - _WINDOW, 2)
        found |= dict.fromkeys(" ".join(text[start : start + _WINDOW]) for start in starts)
    if len(found) < rows:
        raise UnavailableError(f"install linux-doc, or set KERNEL_DOCS; {len(found):,} passages")
    windows = list(found)
    return [windows[n] for n in np.random.default_rng(0).permutation(len(windows))[:rows]]


def _means(texts: list[str]) -> np.ndarray:
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    folder = _folder_of("wordllama")
    (table,) = load_file(folder / "weights/l2_supercat_256.safetensors").values()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizers/l2_supercat_tokenizer_config.json"))
    tokenizer, table = tokenizer.compile(), table.astype(np.float32)
    out = np.empty((len(texts), table.shape[1]), np.float32)
    for start in range(0, len(texts), 2**16):
        batch = tokenizer.encode_batch(texts[start : start + 2**16], add_special_tokens=False)
        lengths = np.array([len(each.ids) for each in batch])
        shares = np.repeat(1 / lengths, lengths).astype(np.float32)
        parts = shares, np.concatenate([each.ids for each in batch]), np.r_[0, lengths.cumsum()]
        out[start : start + 2**16] = csr_array(parts, (len(batch), len(table))) @ table
    return out
