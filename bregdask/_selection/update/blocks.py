"""The blocks of time of an updated model. A row is judged by the rows of earlier blocks alone."""

import numpy as np
import xarray as xr

from bregdask._kernels.filters import TIME
from bregdask._model.stored import StoredModel
from bregdask._protocols.folds import PAST, time_blocks
from bregdask._selection.training import PAST_SHARE


def blocks_of(model: xr.Dataset) -> np.ndarray:
    """The stored blocks, or else new ones. Without times there is one."""
    if "time" not in model:
        return np.zeros(model.sizes["sample"], np.int32)
    if "time_block" in model:
        return model["time_block"].values
    return time_blocks(StoredModel(model).filters.own, PAST_SHARE).astype(np.int32)


def continued(blocks: np.ndarray, filters: np.ndarray) -> np.ndarray | None:
    """From the first rows' blocks, those of all. Rows that are later than these make a new one.

    It is None if no past or no later row is left, so that they must be cut again.
    """
    if not (blocks == PAST).any() or blocks.max() == PAST:
        return None
    times = filters[:, TIME]
    starts = [times[: len(blocks)][blocks == block].min() for block in np.unique(blocks)[1:]]
    ends = [*starts, times[: len(blocks)].max() + 1]
    return (np.searchsorted(ends, times, "right") + PAST).astype(np.int32)
