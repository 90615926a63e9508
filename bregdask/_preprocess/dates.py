"""A date as features: its position in time, and where it lies in the year, the week and the day."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from bregdask._preprocess.transforms.transform import Transform

_CYCLES = {"year": 365.2425, "week": 7, "day": 1}
PARTS = ["days", *(f"{name} {wave}" for name in _CYCLES for wave in ("sine", "cosine"))]


@dataclass(frozen=True, eq=False)
class Dates(Transform):
    """Takes cells in ISO 8601, and gives all of `PARTS`. A gap is the median, and in no cycle."""

    median: float  # in days since 1970
    parts: list[str]  # those that tell the fitted rows apart

    @classmethod
    def of(cls, sample: pa.Array) -> Self:
        days = _days(sample.to_numpy(zero_copy_only=False))
        if not len(days := days[~np.isnan(days)]):
            return cls(0, PARTS[:1])
        # A cycle must come round again, and not always be at the same point.
        varied = [
            name
            for name, length in _CYCLES.items()
            if np.ptp(days) > length and np.ptp(days % length) > length / 50
        ]
        parts = [part for part in PARTS if part.split()[0] in ("days", *varied)]
        return cls(float(np.median(days)), parts)

    def apply(self, x: np.ndarray) -> np.ndarray:
        days = _days(x)
        angles = (2 * np.pi * (days % length) / length for length in _CYCLES.values())
        found = np.array([days, *(wave(angle) for angle in angles for wave in (np.sin, np.cos))]).T
        found[np.isnan(days)] = self.median, *[0] * (len(PARTS) - 1)
        return found


def _days(texts: np.ndarray) -> np.ndarray:
    moments = texts.astype(object).astype("M8[s]")
    return np.where(np.isnat(moments), np.nan, moments.view(np.int64) / 86400)
