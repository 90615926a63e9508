"""What `tune` tries, before any data is looked at."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bregdask._metrics.catalogue import resolve
from bregdask._metrics.measure import Measure
from bregdask._metrics.rules import defined_rows
from bregdask._model.heads import Head, head_named
from bregdask._preprocess.transforms.transform import learns_distance
from bregdask._registry import HEADS, TRANSFORMS

GENERAL = ("euclidean", "manhattan", "cosine", "angle-modified-entropy")
# These read a row as a histogram or a series, or do their own scaling, so a transform undoes them.
OF_RAW_FEATURES = ("correlation", "whitened-cosine", "angle-entropy", "angle-tv", "hellinger")
OF_SPARSE_ROWS = ("tangent-modified-entropy", "hellinger", "jaccard")
# Neighbouring values differ by about a third, and a finer grid gains less than its noise.
KS = (1, 2, 3, 5, 7, 9, 13, 19, 27, 37, 49, 63)
BLENDS = (0.75, 0.25), (0.5, 0.5), (0.25, 0.75)  # of the two learned distances
WIDEST_WHITENED = 1024  # past this, whitening costs more than the search, and is tried if named


class Rule(NamedTuple):
    """A vote with several k. The head has the last."""

    head: Head
    ks: np.ndarray


@dataclass(frozen=True)
class Grid:
    """The values that the user gave for each option. An empty one stands for the defaults."""

    transforms: Sequence[str]
    measures: Sequence[Measure]
    votes: Sequence[str]
    ks: Sequence[int]
    temperature: float
    sparse: bool = False  # whether the rows are, so that the defaults must leave them so

    def pairings(self, features: int) -> list[tuple[str, Measure]]:
        """Transforms with measures, the simplest first, since the first of equals wins."""
        narrow = features <= WIDEST_WHITENED
        transforms = self.transforms or [
            "none",
            *(t for t in TRANSFORMS if features <= TRANSFORMS.load(t).widest_default),
        ]
        if self.sparse and not self.transforms:
            transforms = ["none"]
        every = [
            (transform, measure)
            for transform in dict.fromkeys(transforms)
            for measure in self._measures(transform, narrow)
            if self.votes_for(measure, transform)
        ]
        return [pairing for pairing in every if _is_safe(*pairing, features)] or every

    def votes_for(self, measure: Measure, transform: str = "none") -> list[str]:
        learned, kinds = learns_distance(transform), {vote: HEADS.load(vote) for vote in HEADS}
        defaults = [
            v for v, k in kinds.items() if k.is_default(measure) and k.needs_points <= learned
        ]
        return [v for v in dict.fromkeys(self.votes or defaults) if kinds[v].takes(measure)]

    def rules(self, measure: Measure, transform: str, most: int) -> dict[str, Rule]:
        """By vote, for lists of up to `most` neighbours."""
        found = {}
        for vote in self.votes_for(measure, transform):
            ks = np.unique(self.ks or HEADS.load(vote).default_ks([k for k in KS if k <= most]))
            found[vote] = Rule(self.head(vote, int(ks[-1])), ks)
        return found

    def head(self, vote: str, k: int) -> Head:
        return head_named(vote, k, self.temperature)

    def _measures(self, transform: str, narrow: bool) -> Sequence[Measure]:
        if learns_distance(transform) and not (self.transforms and self.measures):
            return [m for m in self.measures or [resolve("euclidean")] if m.name == "euclidean"]
        if self.measures:
            return self.measures
        raw = OF_SPARSE_ROWS if self.sparse else OF_RAW_FEATURES
        measures = map(resolve, GENERAL + raw * (transform == "none"))
        return [measure for measure in measures if narrow or not measure.fit]


def _is_safe(transform: str, measure: Measure, features: int) -> bool:
    """Whether the measure is defined on what the transform makes of ordinary new rows."""
    if transform == "none" or features < len(measure.taps):
        return True
    rows = TRANSFORMS.load(transform).examples(features)
    return len(defined_rows(measure.rules, rows)) == len(rows)
