"""A model's stored neighbour lists, carried over to its new rows without searching them again."""

from functools import partial

import numpy as np

from bregdask._metrics.measure import Measure
from bregdask._neighbors.index import Index
from bregdask._protocols.neighbors import ranked_scores
from bregdask._selection.update.change import Change
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context

_CLOSE = 1e-9  # Scores that differ by a larger share are in the order of their reduced distances.


def renumbered(change: Change) -> tuple[Arrays, np.ndarray]:
    """The lists of the rows that stay, with their new positions; and whether each lost a row."""
    old = {name: change.old[name].values[change.staying] for name in ("neighbor", "score")}
    places = np.full(change.old.sizes["sample"] + 1, -1)
    places[change.staying] = np.arange(len(change.staying))
    neighbor = places[old["neighbor"]]
    return old | {"neighbor": neighbor}, ((neighbor < 0) & (old["neighbor"] >= 0)).any(axis=1)


def extended(lists: Arrays, index: Index, context: Context) -> tuple[Arrays, np.ndarray]:
    """The lists of the index's first rows with the later ones in them, and which are in doubt."""
    (count, k), every = lists["neighbor"].shape, np.arange(len(index.reference))
    if not 0 < count < len(every):
        return lists, np.zeros(count, bool)
    old, new = index.reference.take(every[:count]), index.reference.take(every[count:])
    found = Index(index.measure, new).query(old, min(k, len(new)), context, "among-new")
    own = [({name: a[c.start : c.stop] for name, a in lists.items()},) for c in found.chunks]
    work = partial(found.map, "merge-lists", partial(_merged, index.measure, count), own)
    parts = context.monitor.stage("add the new rows to the lists", work)
    merged = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return merged, merged.pop("doubtful")


def _merged(measure: Measure, first: int, found: Arrays, lists: Arrays) -> Arrays:
    """A list is in doubt if an old and a new row are too close for their scores to order them."""
    k, more = lists["neighbor"].shape[1], found["neighbor"]
    neighbor = np.c_[lists["neighbor"], np.where(more < 0, -1, more + first)]
    score = np.c_[lists["score"], ranked_scores(measure, found["rdist"])]
    order = np.argsort(-score if measure.higher_is_closer else score, axis=1, kind="stable")
    neighbor, score = (np.take_along_axis(a, order[:, : k + 1], 1) for a in (neighbor, score))
    meet = (neighbor[:, 1:] < first) != (neighbor[:, :-1] < first)
    close = np.isclose(score[:, 1:], score[:, :-1], _CLOSE, _CLOSE * measure.higher_is_closer)
    return {"neighbor": neighbor[:, :k], "score": score[:, :k], "doubtful": (meet & close).any(1)}
