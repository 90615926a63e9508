"""An evaluation's accuracy once no sample's neighbour is a copy of it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bregdask._audit.copies import has_copy
from bregdask._audit.copy_groups import find_copies, with_groups
from bregdask._model.heads import Head
from bregdask._protocols.neighbors import nearest_rows
from bregdask._protocols.prepare import Prepared
from bregdask._selection.evaluation import Weighting, predicted_codes
from bregdask._tasks.context import Context


def copy_variables(
    prepared: Prepared, labels: list[np.ndarray], head: Head | None, context: Context
) -> dict[str, Any]:
    """`has_copy`, and if neighbours vote under a `head`, the accuracy with copies kept apart."""
    (reference, queries), stage = prepared.labelled_rows(labels), context.monitor.stage
    rows = reference.rows
    if head is None or (queries is not None and queries.rows.held_sparse != rows.held_sparse):
        copied = stage("find the exact copies", partial(has_copy, reference, queries))
        return {"has_copy": copied, "grouped_copies": 0}
    rows = rows if queries is None else rows.followed_by(queries.rows)
    copies = stage("look for copies", partial(find_copies, rows, np.concatenate(labels), context))
    copied = has_copy(reference, queries, copies.first)
    return {"has_copy": copied} | _grouped(prepared, labels, copies.group, head, context)


def _grouped(
    prepared: Prepared, labels: list[np.ndarray], copies: np.ndarray, head: Head, context: Context
) -> dict[str, Any]:
    """It takes a second search, but only if some sample has a copy or a near copy."""
    reference, queries = prepared.labelled_rows(labels)
    groups, known = reference.groups, len(reference)
    if queries is not None:
        theirs = queries.groups if prepared.grouped else known + np.arange(len(queries))
        groups = np.r_[groups, theirs]
    joined, asked = with_groups(copies, groups), slice(None if queries is None else known, None)
    # A sample is flattered by a copy among the reference rows that its own group did not bar.
    barred, copied = (
        np.bincount(each[:known], minlength=len(each))[each[asked]] for each in (groups, joined)
    )
    if not (copied > barred).any() or not joined.any():
        return {"grouped_copies": 0}
    apart = replace(prepared, groups=[joined[:known], joined[asked]])
    found, _ = nearest_rows(
        apart, head.k, context, labels, None, "of copies", head.depth, "grouped"
    )
    weights, accuracy = 1 / np.bincount(copies[asked])[copies[asked]], []
    for weighting, own in zip(Weighting.each(head, prepared, found), found, strict=True):
        count = partial(predicted_codes, own["neighbor"], labels[0], weighting)
        accuracy.append(
            np.average(
                context.monitor.stage("count the votes", count) == labels[-1], weights=weights
            )
        )
    shared = np.bincount(copies[:known], minlength=len(copies))[copies[asked]] > (queries is None)
    return {"grouped_copies": shared.sum(), "grouped_accuracy": np.array(accuracy)}
