"""The neighbours of all of a model's members as one list, each with its whole weight."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bregdask._model.model import Member
from bregdask._neighbors.found import Found
from bregdask._neighbors.together import together
from bregdask._protocols.neighbors import ranked_scores
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.graphs import task
from bregdask._tasks.rows import concatenated

# Each variable's type, and what it is padded with.
LISTS = {"neighbor": -1, "score": np.nan, "separation": np.inf, "weight": 0.0}


def union(members: Sequence[Member], found: Sequence[Found], weight: np.ndarray) -> dict[str, Any]:
    """The first member's neighbours, and then those that each other one adds. They may be lazy.

    `weight` has each member's k neighbours in turn. A score is that under the first to find it.
    """
    merge, found = partial(_merged, [(m.measure, m.head.k) for m in members]), together(found)
    if found[0].at_hand is not None:
        return merge(weight, *(each.at_hand for each in found))
    chunks = found[0].chunks
    blocks = [
        task("list-voters", partial(merge, weight[chunk.start : chunk.stop]), *own)
        for chunk, *own in zip(chunks, *(each.blocks for each in found), strict=True)
    ]
    return {
        name: concatenated(
            [task(name, dict.__getitem__, b, name) for b in blocks],
            chunks,
            weight.shape[1:],
            type(padding),
        )
        for name, padding in LISTS.items()
    }


def _merged(members: list[tuple], weight: np.ndarray, *blocks: Any) -> Arrays:
    each = []
    for (measure, k), lists in zip(members, map(fetch, blocks), strict=True):
        rdist = np.array(lists["rdist"][:, :k], order="C")
        each.append((lists["neighbor"][:, :k].astype(int), ranked_scores(measure, rdist), rdist))
    arrays = [*map(np.hstack, zip(*each, strict=True)), weight]
    if len(members) > 1:
        rows = np.arange(len(weight))[:, None]
        keys = (rows << 32) + arrays[0] + 1
        _, first, which = np.unique(keys.ravel(), return_index=True, return_inverse=True)
        arrays[-1] = np.bincount(first[which], weight.ravel(), keys.size).reshape(keys.shape)
        repeated = (first[which] != np.arange(keys.size)).reshape(keys.shape) | (arrays[0] < 0)
        order = np.argsort(repeated, axis=1, kind="stable")
        padded = zip(arrays, LISTS.values(), strict=True)
        arrays = [np.where(repeated, padding, array)[rows, order] for array, padding in padded]
    return dict(zip(LISTS, arrays, strict=True))
