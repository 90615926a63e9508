"""How deep a search must go to find every row of each sample's class."""

import numpy as np

from bregdask._errors import InputError, option
from bregdask._kernels.blocks import keys_of
from bregdask._options import MAX_K
from bregdask._tasks.rows import LabelledRows


def relevant_rows(reference: LabelledRows, queries: LabelledRows | None) -> np.ndarray:
    """For each query, the reference rows that are of its class and outside its group."""
    asked = queries or reference
    keys, wanted = (keys_of(side.groups, side.labels) for side in (reference, asked))
    keys.sort()
    barred = np.searchsorted(keys, wanted, "right") - np.searchsorted(keys, wanted, "left")
    relevant = (
        np.bincount(reference.labels, minlength=asked.labels.max() + 1)[asked.labels] - barred
    )
    if relevant.max() > MAX_K:
        raise InputError(
            f"{option('retrieval', True)} must find {relevant.max():,} neighbours for the largest "
            f"class, and the limit is {MAX_K:,}. Evaluate a sample of the rows, or leave it out."
        )
    return relevant
