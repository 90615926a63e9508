"""What a measure is: a map from rows to vectors, a metric between vectors, and a score."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from bregdask._kernels import dense
from bregdask._kernels.blocks import Matrix
from bregdask._kernels.metrics import Euclidean, Metric

_CHUNK = 2**15  # values mapped at a time, so that NumPy's temporaries stay in the cache


class Rule(NamedTuple):
    """A condition on rows. `holds` answers by value, (n, d), or by row, (n,).

    For sparse rows, an answer by value is (1, non-zeros).
    """

    holds: Callable[[Matrix], np.ndarray]
    problem: str  # follows the value, or "the row"; it also tells one rule from another
    remedy: str
    interval: bool = False  # whether it holds for every value between two that it holds for


class Whitening(NamedTuple):
    """W, (features, rank), with WᵀTW = I for the total covariance T."""

    mean: np.ndarray
    matrix: np.ndarray


class Score(Enum):
    """How a reduced distance is reported."""

    COSINE = "of the unit vectors whose squared distance it is"
    ROOT = "its square root"
    PLAIN = "as it is"
    NEGATED = "with the opposite sign"
    SHARE = "with the opposite sign, which gives a similarity from 0 to 1"


@dataclass(frozen=True)
class Measure:
    name: str
    row_map: Callable[[np.ndarray], np.ndarray]
    score: Score
    rules: tuple[Rule, ...]
    metric: Metric = Euclidean()  # noqa: RUF009
    taps: tuple[float, ...] = ()
    # Set where the measure depends on the reference set: it returns the measure fitted to that.
    fit: Callable[[Whitening], "Measure"] | None = None
    varies: str = ""  # why the same pair of rows may score otherwise in a later run
    farthest: float = np.inf  # the largest score of a distance
    # The row map for sparse rows, where the vectors are sparse too. They have the same bits.
    sparse_map: Callable[[csr_array], csr_array] | None = None

    @property
    def higher_is_closer(self) -> bool:
        return self.score in (Score.COSINE, Score.NEGATED, Score.SHARE)

    @property
    def score_range(self) -> tuple[float, float]:
        ranges = {Score.COSINE: (-1, 1), Score.NEGATED: (-np.inf, np.inf), Score.SHARE: (0, 1)}
        return ranges.get(self.score, (0, self.farthest))

    def width(self, features: int) -> int:
        """The most values in a vector."""
        return features * self.metric.values_a_feature + 1

    def vectors(self, x: Matrix) -> Matrix:
        """The vectors of rows that satisfy the rules."""
        if issparse(x):
            assert self.sparse_map is not None
            return self.sparse_map(x.astype(np.float64, copy=False))
        out = None
        for part, chunk in chunks(x):
            mapped = self.row_map(chunk)
            out = np.empty((len(x), mapped.shape[1])) if out is None else out
            out[part] = mapped
        assert out is not None
        return out

    def scores(self, rdists: np.ndarray) -> np.ndarray:
        """An infinite reduced distance, which stands for no neighbour, scores NaN."""
        if (unknown := np.isinf(rdists)).any():
            rdists = np.where(unknown, np.nan, rdists)
        if self.score is Score.COSINE:
            return np.maximum(1 - rdists / 2, -1)
        if self.score in (Score.NEGATED, Score.SHARE):
            return 0.0 - rdists
        distances = np.sqrt(rdists) if self.score is Score.ROOT else rdists.copy()
        if self.farthest < np.inf:
            np.minimum(distances, self.farthest, out=distances)
        return distances

    def distances(self, rdists: np.ndarray) -> np.ndarray:
        """The score of a distance, 1 − s for a similarity s, and −s for a dot product s.

        Half a cosine's reduced distance is 1 − s, with the digits lost where s rounds to 1. Tied
        rows differ in their last bits, so each row of (row, rank) is kept from falling.
        """
        rdists = np.maximum.accumulate(rdists, axis=1)
        if not self.higher_is_closer:
            return self.scores(rdists)
        known = np.where(np.isinf(rdists), np.nan, rdists)
        if self.score is Score.SHARE:
            return 1 + known
        return known / 2 if self.score is Score.COSINE else known

    def reaches(self, scores: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
        return scores >= threshold if self.higher_is_closer else scores <= threshold

    def limit(self, threshold: float | np.ndarray) -> np.ndarray:
        """An upper bound on the reduced distance of any pair whose score reaches the threshold."""
        score = np.asarray(threshold, np.float64)
        if self.score is Score.COSINE:
            return np.where(score > -1, 2 * (1 - score) + 2.0**-50, np.inf)
        if self.score in (Score.NEGATED, Score.SHARE):
            return -score
        with np.errstate(over="ignore"):
            reduced = score * score * (1 + 2.0**-50) if self.score is Score.ROOT else score
        return np.where(score < self.farthest, reduced, np.inf)

    def dense(self, a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The score of every pair of these vectors."""
        out = np.empty((len(a), len(b))) if out is None else out
        if self.score is Score.COSINE and isinstance(self.metric, Euclidean):
            dense.cosines(a, b, out)
        else:
            dense.scores(self.metric, self.scores, a, b, out)
        return out


def chunks(x: Matrix) -> Iterator[tuple[slice, Matrix]]:
    """A few rows at a time, as C-ordered float64 copies that a user's function may overwrite."""
    if issparse(x):  # Only built-in measures take these.
        yield slice(0, x.shape[0]), x.astype(np.float64, copy=False)
        return
    step = max(8, _CHUNK // x.shape[1])
    for start in range(0, len(x), step):
        part = slice(start, start + step)
        yield part, np.array(x[part], np.float64, order="C")
