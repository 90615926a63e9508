"""A tile's biases and cutoffs, such that no pair within a threshold can fall below both cutoffs.

The proofs, rounding included, are in docs/methods/exactness.md.
"""

import numpy as np

from bregdask._kernels.jit import helper, inlined
from bregdask._kernels.screens.pack import PANEL, Packed

# Covers every float64 rounding here and in a rescored value, and the 36-bit rounding of ties.
MARGIN = 2.0**-30
_UNDERFLOW = 1e-310


@inlined
def _raised(value: float, share: float) -> float:
    return value * (1 + share if value > 0 else 1 - share)


@helper
def edge_terms(
    own: Packed,
    panel: int,
    other: Packed,
    other_panel: int,
    thresholds: np.ndarray,
    is_row: bool,
    out: np.ndarray,
) -> None:
    """Fill `out[0]` with the biases of one side of a tile, and `out[1]` with its cutoffs.

    `thresholds` holds, by slot, the largest value that still matters; minus infinity wants no pair.
    """
    whole = own.words.dtype == np.dtype(np.int32)
    cap = 2.0**28 if whole else 2.0**100
    slack = MARGIN if whole else MARGIN + 2.0**-22 * (own.words.shape[1] + 4)
    inverse = 1.0 / (np.sqrt(own.scale[panel]) * np.sqrt(other.scale[other_panel]))
    other_norm, other_error = other.largest_norm[other_panel], other.largest_error[other_panel]
    part = slice(panel * PANEL, (panel + 1) * PANEL)
    norm, error, offset = own.norm[part], own.error[part], own.offset[part]
    total, threshold = own.total[part], thresholds[part]
    bilinear, unsigned = own.bilinear, 1.0 if is_row else 0.0
    for s in range(PANEL):
        radius = _raised(threshold[s], MARGIN) + _UNDERFLOW
        if bilinear:
            term = offset[s] * inverse * inverse
            doubt = (error[s] + slack * norm[s]) * inverse * (other_norm * inverse)
            term -= slack * abs(term) + doubt * (1 + slack)
            radius = radius * inverse * inverse
        else:
            term = 0.5 * (norm[s] * inverse) ** 2 * (1 - slack)
            radius = 0.5 * ((np.sqrt(max(radius, 0.0)) + error[s] + other_error) * inverse) ** 2
        radius = min(max(_raised(radius, slack) + 2.0**-100, -7 * cap), 7 * cap)
        radius = radius if threshold[s] > -np.inf else -7 * cap
        if not term >= -cap:  # too low to hold, or not a number: let all its pairs through
            term, radius = 0.0, 7 * cap
        term = min(term, cap)
        out[0, s] = -(np.floor(term) + unsigned * total[s]) if whole else -term
        out[1, s] = -np.ceil(radius) if whole else -radius
