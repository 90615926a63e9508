"""From neighbour lists to every figure of an evaluation."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from bregdask._kernels.votes import NONE, Voters
from bregdask._model.classes import class_names
from bregdask._model.heads import Head, Neighbors, Uniform
from bregdask._results.statistics import holm, mcnemar, skewness, wilson

# Neighbours, or cells of a confusion matrix, that are in memory at one time.
BATCH_ENTRIES = 2**20
MANY_CLASSES = 12_000
Batch = tuple[slice, np.ndarray, np.ndarray]


class Weighting(NamedTuple):
    head: Head
    distance: da.Array  # shaped like the neighbours


def assess(
    neighbor: da.Array,
    ties: da.Array,
    ties_correct: da.Array,
    truth: np.ndarray,
    reference_classes: np.ndarray,
    classes: np.ndarray,
    *,
    voters: int,
    leave_one_out: bool = False,
    k: int | None = None,
    weighting: Weighting | None = None,
    relevant: np.ndarray | None = None,
) -> dict[str, Any]:
    """The variables of an evaluation that follow from its neighbours, named as in the schema.

    `neighbor` is (measure, sample, rank), and `ties` and `ties_correct` are (measure, sample).
    `truth` and `reference_classes` are codes into `classes`. The first `voters` ranks vote, and the
    first `k` are stored. With `leave_one_out`, sample i is reference row i. `relevant` counts the
    rows of each sample's class that it could find, for the retrieval figures.
    """
    each, k = [], k or neighbor.shape[2]
    for measure in range(len(neighbor)):
        own = weighting and weighting._replace(distance=weighting.distance[measure])
        lists = _batches(neighbor[measure], own)
        figures = _walk(lists, truth, reference_classes, k, min(voters, k), own, leave_one_out)
        figures |= _by_class(truth, figures["predicted"], len(classes))
        figures |= _under_tie_rules(*dask.compute(ties[measure], ties_correct[measure]))
        if relevant is not None:
            figures |= _retrieval(_batches(neighbor[measure]), truth, reference_classes, relevant)
        each.append(figures)
    result: dict[str, Any] = {name: np.stack([one[name] for one in each]) for name in each[0]}
    codes = result["predicted"]
    result |= _significance(codes == truth)
    result |= {
        "predicted": class_names(codes, classes),
        "confusion": da.stack([_confusion(truth, row, len(classes)) for row in codes]),
        "true_class": classes,
        "predicted_class": classes,
        "baseline": np.bincount(truth).max() / len(truth),
    }
    if leave_one_out:
        stretches = 1 + np.count_nonzero(np.diff(truth))
        result["sorted_by_class"] = stretches == np.count_nonzero(np.bincount(truth))
    return result


def predicted_codes(neighbor: da.Array, classes: np.ndarray, weighting: Weighting) -> np.ndarray:
    """Under one measure. `classes` has the reference rows' codes."""
    class_of, head, found = np.append(classes, NONE), weighting.head, []
    for _, positions, distances in _batches(neighbor, weighting):
        nearest = Neighbors(positions, distances, Voters.one_by_one(class_of[positions]))
        found.append(head.tally(nearest, np.array([head.k])).winner[:, 0])
    return np.concatenate(found)


def _batches(neighbor: da.Array, weighting: Weighting | None = None) -> Iterator[Batch]:
    """The rows of one measure in order, a few whole blocks at a time, with their distances."""
    ends = np.cumsum(neighbor.chunks[0])
    closes_batch = np.diff(ends * neighbor.shape[1] // BATCH_ENTRIES, append=-1) != 0
    for start, stop in pairwise([0, *ends[closes_batch]]):
        distance = None if weighting is None else weighting.distance[start:stop]
        positions, distance = dask.compute(neighbor[start:stop], distance)
        yield (
            slice(start, stop),
            positions,
            np.zeros(positions.shape) if distance is None else distance,
        )


def _walk(
    lists: Iterator[Batch],
    truth: np.ndarray,
    reference_classes: np.ndarray,
    k: int,
    voters: int,
    weighting: Weighting | None,
    leave_one_out: bool,
) -> dict[str, Any]:
    """The figures of one measure that need its neighbour lists."""
    samples, head = len(truth), replace(weighting.head, k=voters) if weighting else Uniform(voters)
    # Position -1, for no neighbour, picks the entry added at the end of these two.
    class_of = np.append(reference_classes, np.int32(NONE))
    occurrences = np.zeros(len(class_of), np.int64)
    predicted, first = np.empty(samples, np.int32), np.empty(samples, np.int64)
    margin = np.empty(samples, np.float32)
    right_at, first_hits = np.zeros(voters, np.int64), np.zeros(k, np.int64)
    for rows, positions, distances in lists:
        neighbor_labels, own = class_of[positions[:, :k]], truth[rows, None]
        nearest = Neighbors(positions, distances, Voters.one_by_one(neighbor_labels))
        votes = head.tally(nearest, np.arange(1, voters + 1), truth[rows])
        hits, turnout = neighbor_labels == own, (neighbor_labels[:, :voters] != NONE).mean(axis=1)
        predicted[rows], first[rows] = votes.winner[:, -1], positions[:, 0]
        margin[rows] = np.maximum(votes.winner_share - votes.own_share, 0)[:, -1] * turnout
        right_at += (votes.winner == own).sum(axis=0)
        first_hits += np.bincount(hits.argmax(axis=1)[hits.any(axis=1)], minlength=k)
        np.add.at(occurrences, positions[:, :k].ravel(), 1)

    wrong = predicted != truth
    figures = {
        "predicted": predicted,
        "accuracy_at_k": np.pad(right_at, (0, k - voters), "edge") / samples,
        "recall_at_k": first_hits.cumsum() / samples,
        "mean_reciprocal_rank": (first_hits / np.arange(1, k + 1)).sum() / samples,
        "hubness": skewness(occurrences[:-1]),
    }
    if leave_one_out:
        margin[wrong[first]] /= 2  # The bad label may be the neighbour's.
        adjacent = (abs(first - np.arange(samples)) == 1) & (first != NONE)
        figures["adjacent_share"] = adjacent.mean()
    return figures | {"suspicion": np.where(wrong, margin, np.nan)}


def _retrieval(
    lists: Iterator[Batch], truth: np.ndarray, reference_classes: np.ndarray, relevant: np.ndarray
) -> dict[str, Any]:
    """Musgrave, Belongie and Lim's figures, over the samples that have a row to find."""
    class_of, sums = np.append(reference_classes, NONE), np.empty((2, len(truth)))
    for rows, positions, _ in lists:
        ranks = np.arange(1, positions.shape[1] + 1)
        hits = (class_of[positions] == truth[rows, None]) & (ranks <= relevant[rows, None])
        sums[:, rows] = (hits * hits.cumsum(axis=1) / ranks).sum(axis=1), hits.sum(axis=1)
    asked = relevant > 0
    means = (sums[:, asked] / relevant[asked]).mean(axis=1) if asked.any() else [np.nan] * 2
    return {"map_at_r": means[0], "r_precision": means[1]}


def _by_class(truth: np.ndarray, predicted: np.ndarray, classes: int) -> dict[str, Any]:
    right = np.bincount(truth[truth == predicted], minlength=classes)
    with np.errstate(invalid="ignore"):
        precision = right / np.bincount(predicted[predicted != NONE], minlength=classes)
        recall = right / np.bincount(truth, minlength=classes)
    return {"precision": precision, "recall": recall, "balanced_accuracy": np.nanmean(recall)}


def _under_tie_rules(ties: np.ndarray, ties_correct: np.ndarray) -> dict[str, Any]:
    share = ties_correct / np.maximum(ties, 1)
    return {
        "accuracy_worst": (share == 1).mean(),
        "accuracy_best": (share > 0).mean(),
        "accuracy_expected": share.mean(),
    }


def _significance(right: np.ndarray) -> dict[str, np.ndarray]:
    """Each measure's accuracy, and its test against the first of the most accurate."""
    correct, samples = np.count_nonzero(right, axis=1), right.shape[1]
    low, high = wilson(correct, samples)
    best = correct.argmax()
    others = np.flatnonzero(np.arange(len(right)) != best)
    p_value, p_holm = np.full((2, len(right)), np.nan)
    p_value[others] = [mcnemar(right[best], right[other]) for other in others]
    p_holm[others] = holm(p_value[others])
    return {
        "correct": correct,
        "accuracy": correct / samples,
        "accuracy_low": low,
        "accuracy_high": high,
        "p_value": p_value,
        "p_holm": p_holm,
    }


def _confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> da.Array:
    """One confusion matrix, lazy because thousands of classes make it far larger than its data."""
    cells = (truth.astype(np.int64) * classes + predicted)[predicted != NONE]
    cells, counts = np.unique(cells, return_counts=True)
    dtype = np.dtype(np.int64)
    if classes > MANY_CLASSES:  # Storing it takes as long as its zeros are wide.
        dtype = np.min_scalar_type(-1 - np.bincount(truth).max())
    counts, bands = counts.astype(dtype), []
    step = max(1, 8 * BATCH_ENTRIES // (classes * dtype.itemsize))
    for start, stop in pairwise([*range(0, classes, step), classes]):
        part = slice(*np.searchsorted(cells, [start * classes, stop * classes]))
        shape = (stop - start, classes)
        band = dask.delayed(_fill)(shape, cells[part] - start * classes, counts[part])
        bands.append(da.from_delayed(band, shape, dtype))
    return da.concatenate(bands)


def _fill(shape: tuple[int, int], cells: np.ndarray, counts: np.ndarray) -> np.ndarray:
    band = np.zeros(shape, counts.dtype)
    band.flat[cells] = counts
    return band
