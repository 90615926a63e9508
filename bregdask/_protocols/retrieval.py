"""How deep a search must go to find every row of each sample's class."""

import numpy as np

from bregdask._errors import InputError, option
from bregdask._neighbors.filtered.parts import count_allowed
from bregdask._options import MAX_K
from bregdask._tasks.rows import LabelledRows


def relevant_rows(reference: LabelledRows, queries: LabelledRows | None) -> np.ndarray:
    """For each query, the reference rows that are of its class and may be its neighbours."""
    asked = queries or reference
    relevant = count_allowed(reference, asked, [reference.labels, asked.labels])
    if relevant.max() > MAX_K:
        raise InputError(
            f"{option('retrieval', True)} must find {relevant.max():,} neighbours for the largest "
            f"class, and the limit is {MAX_K:,}. Evaluate a sample of the rows, or leave it out."
        )
    return relevant
