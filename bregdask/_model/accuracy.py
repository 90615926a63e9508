"""How many predictions are right, where the rows came with labels."""

import logging
from typing import Any

import numpy as np

from bregdask._results.labels import BLANK, is_right, matched
from bregdask._results.summaries.leakage import leakage

log = logging.getLogger("bregdask")


def accuracies(
    labels: np.ndarray | None,
    predicted: np.ndarray,
    classes: np.ndarray,
    copied: np.ndarray | None = None,
) -> dict[str, Any]:
    """Over the rows whose label is not blank. `classes` are the model's.

    `copied` marks the rows that have an exact copy in the gallery, if they were looked for.
    """
    if labels is None:
        return {}
    codes, unknown = matched(labels, classes)
    if not (labelled := codes != BLANK).any():
        return {}
    if unknown:
        log.warning(
            "Some rows have a class that the model lacks, so they cannot be right: %s. Leave a "
            "label blank if it is not known.",
            ", ".join(map(repr, unknown[:5])) + ", ..." * (len(unknown) > 5),
        )
    hits = is_right(codes, predicted, classes)[labelled]
    sizes, right = np.bincount(codes[labelled]), np.bincount(codes[labelled], hits)
    return {
        "accuracy": right.sum() / sizes.sum(),
        "balanced_accuracy": (right[sizes > 0] / sizes[sizes > 0]).mean(),
        "labelled_rows": sizes.sum(),
    } | ({} if copied is None else leakage(copied[labelled], hits))
