"""Names and prose as features: hashed n-grams and words, TF-IDF, and their leading components.

The hash is our own, so that a stored projection outlives any library's version.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from bregdask._preprocess.columns import GAPS
from bregdask._preprocess.transforms.transform import Transform

COMPONENTS = 30
_BUCKET_BITS, _MOST_NGRAMS = 20, 2**14
_ROWS_PER_COMPONENT = 20
_FEWEST_TEXTS, _FEWEST_WORDS, _MOST_UNKNOWN = 100, 5, 0.5  # for a column to be prose
_NO_PROSE = np.array([0.5, np.inf])
_FAMILIAR = 0.999  # of its texts, the share that is not off topic
_LONGEST = 20_000  # characters that are read of a cell
_BATCH_BYTES, _FITTED_BYTES = 2**19, 2**23
_BASE, _MIXER = np.uint64(0x100000001B3), np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Text(Transform):
    """Takes a column's cells. One with no known n-gram, such as an empty one, gives zeros."""

    buckets: np.ndarray  # of the n-grams that count
    weights: np.ndarray  # their inverse document frequencies
    projection: np.ndarray  # n-gram × component
    # Of prose, the usual share of unknown words, and the most by which a text exceeds that.
    unknown_words: np.ndarray

    @classmethod
    def of(cls, sample: pa.Array) -> Self:
        if not len(sample):
            return cls(np.zeros(0, np.int32), np.zeros(0), np.zeros((0, 1), np.float32), _NO_PROSE)
        from sklearn.utils.extmath import randomized_svd

        texts, counts = _plain(sample).value_counts().flatten()
        order = pc.sort_indices(texts).to_numpy()  # The order of the rows then has no say.
        order = order[np.random.default_rng(0).permutation(len(order))]
        order = order[pc.binary_length(texts).to_numpy()[order].cumsum() <= _FITTED_BYTES]
        texts, counts = texts.take(order), counts.to_numpy()[order]
        frequency = np.zeros(2**_BUCKET_BITS, np.float32)
        parts = [_counted(texts[part]) for part in _batches(texts)]
        for part, x in zip(_batches(texts), parts, strict=True):
            np.add.at(frequency, x.indices, counts[part].repeat(np.diff(x.indptr)))
        buckets = np.flatnonzero(frequency)
        buckets = np.sort(buckets[np.argsort(-frequency[buckets], kind="stable")[:_MOST_NGRAMS]])
        weights = 1 + np.log((1 + len(sample)) / (1 + frequency[buckets].astype(float)))
        found = cls(buckets.astype(np.int32), weights, np.zeros((len(buckets), 1), "f4"), _NO_PROSE)
        if not len(buckets):
            return found
        x = vstack(list(map(found._weighted, parts)), "csr") * np.sqrt(counts)[:, None]
        wanted = min(COMPONENTS, max(4, len(sample) // _ROWS_PER_COMPONENT), *x.shape)
        _, sizes, axes = randomized_svd(x.tocsr(), wanted, n_iter=4, random_state=0)
        projection = np.ascontiguousarray(axes[sizes > 1e-6 * sizes[0]].T, np.float32)
        # A word that no other text has would be unknown to a fit without this one.
        shared = np.bincount(np.concatenate([x.indices for x in parts]))[buckets] > 1
        unknown, words = _unknown_words(texts, buckets[shared])
        usual = (unknown.sum() + 1) / (words.sum() + 2)
        if usual > _MOST_UNKNOWN or len(texts) < _FEWEST_TEXTS or np.median(words) < _FEWEST_WORDS:
            return cls(found.buckets, weights, projection, _NO_PROSE)
        most = np.quantile(_excess(unknown, words, usual), _FAMILIAR, method="higher")
        return cls(found.buckets, weights, projection, np.array([usual, most]))

    def is_off_topic(self, x: np.ndarray) -> np.ndarray:
        """Whether each cell has more unknown words than the fitted prose has, or only those.

        Its components cannot show that: they hold only what it has in common with the others.
        """
        usual, most = self.unknown_words
        if np.isinf(most):
            return np.zeros(len(x), bool)
        unknown, words = _unknown_words(_plain(pa.array(x, pa.large_string())), self.buckets)
        return (_excess(unknown, words, usual) > most) | ((unknown == words) & (words > 0))

    @property
    def parts(self) -> list[str]:
        return [f"component {at + 1}" for at in range(self.projection.shape[1])]

    def apply(self, x: np.ndarray) -> np.ndarray:
        coded = pa.array(x, pa.large_string()).dictionary_encode()
        found = np.zeros((len(coded.dictionary), self.projection.shape[1]))
        if len(self.buckets):
            for part in _batches(texts := _plain(coded.dictionary)):
                found[part] = self._weighted(_counted(texts[part])) @ self._wide_projection
        return found[coded.indices.to_numpy()]

    @cached_property
    def _wide_projection(self) -> np.ndarray:
        return self.projection.astype(np.float64)

    def _weighted(self, counts: csr_array) -> csr_array:
        """TF-IDF of the known n-grams, in rows of length 1."""
        x = _among(counts, self.buckets)
        x.data = (1 + np.log(x.data)) * self.weights[x.indices]
        rows = np.arange(x.shape[0]).repeat(np.diff(x.indptr))
        x.data /= np.sqrt(np.bincount(rows, x.data**2))[rows]
        return x


def _plain(texts: pa.Array) -> pa.Array:
    """In lower case, with one space before and after each word and no other signs."""
    texts = pc.utf8_trim_whitespace(texts.cast(pa.large_string()))
    texts = pc.if_else(pc.is_in(texts, pa.array(GAPS, texts.type)), "", texts)
    texts = pc.utf8_lower(pc.utf8_normalize(pc.utf8_slice_codeunits(texts, 0, _LONGEST), "NFKC"))
    texts = pc.utf8_replace_slice(pc.utf8_replace_slice(texts, 0, 0, " "), 2**30, 2**30, " ")
    # Unicode's classes take a millisecond to compile.
    kept = "a-z0-9" if pc.all(pc.string_is_ascii(texts)).as_py() else r"\pL\pN\pM\p{So}"
    return pc.replace_substring_regex(texts, f"[^{kept}]+", " ")


def _batches(texts: pa.Array) -> list[slice]:
    numbers = pc.binary_length(texts).to_numpy().cumsum() // _BATCH_BYTES
    starts = np.unique(numbers, return_index=True)[1].tolist()
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(texts)], strict=False)]


def _unknown_words(texts: pa.Array, known: np.ndarray) -> np.ndarray:
    """Of each text, the distinct words that are in no `known` bucket, and all."""
    parts = [_counted(texts[part], lengths=()) for part in _batches(texts)]
    words = np.concatenate([np.diff(x.indptr) for x in parts])
    return np.array(
        [words - np.concatenate([np.diff(_among(x, known).indptr) for x in parts]), words]
    )


def _among(counts: csr_array, buckets: np.ndarray) -> csr_array:
    """The columns of these ascending buckets. SciPy would go through all, however few are used."""
    if counts.nnz > _MOST_NGRAMS or not len(buckets):
        return counts[:, buckets]
    places = np.searchsorted(buckets, counts.indices.astype(buckets.dtype)).clip(
        max=len(buckets) - 1
    )
    known = np.flatnonzero(buckets[places] == counts.indices)
    parts = counts.data[known], places[known], np.searchsorted(known, counts.indptr)
    return csr_array(parts, (counts.shape[0], len(buckets)))


def _excess(unknown: np.ndarray, words: np.ndarray, usual: float) -> np.ndarray:
    """In binomial standard deviations, so that long and short texts compare."""
    return (unknown - usual * words) / np.sqrt(usual * (1 - usual) * np.maximum(words, 1))


def _counted(texts: pa.Array, lengths: tuple[int, ...] = (3, 4)) -> csr_array:
    """By bucket, how often each text has each word, and each run of three or four bytes."""
    _, offsets, content = texts.buffers()
    ends = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    letters = np.frombuffer(content, np.uint8)[ends[0] : ends[-1]].astype(np.uint64)
    rows, spaces = np.arange(len(texts)).repeat(np.diff(ends)), np.flatnonzero(letters == 32)
    place = np.arange(len(letters)) - spaces.repeat(np.diff(spaces, append=len(letters)))
    powers = np.full(place.max() + 1, _BASE).cumprod()
    is_word = np.diff(spaces, append=len(letters)) > 1
    words = _mixed(np.add.reduceat(letters * powers[place], spaces)[is_word])
    found = [(rows[spaces[is_word]], words)]
    grams = letters[:-1] << np.uint64(8) | letters[1:]
    for length in lengths:
        grams = grams[:-1] << np.uint64(8) | letters[length - 1 :]
        same = rows[length - 1 :] == rows[: len(grams)]
        found.append((rows[length - 1 :][same], _mixed(grams[same])))
    rows, hashes = map(np.concatenate, zip(*found, strict=True))
    buckets = (hashes >> np.uint64(64 - _BUCKET_BITS)).astype(np.int64)
    return csr_array((np.ones(len(rows)), (rows, buckets)), (len(texts), 2**_BUCKET_BITS))


def _mixed(values: np.ndarray) -> np.ndarray:
    values = values * _MIXER
    return (values ^ values >> np.uint64(32)) * _MIXER
