"""From neighbour lists to every figure of an evaluation."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np

from bregdask._analysis.statistics import holm, mcnemar, skewness, wilson
from bregdask._analysis.votes import NONE, running_winners

# Neighbours, or cells of a confusion matrix, that are in memory at one time.
BATCH_ENTRIES = 2**20


def assess(
    neighbor: da.Array,
    ties: da.Array,
    ties_correct: da.Array,
    truth: np.ndarray,
    gallery_classes: np.ndarray,
    classes: np.ndarray,
    *,
    voters: int,
    leave_one_out: bool = False,
) -> dict[str, Any]:
    """The variables of an evaluation that follow from its neighbours, named as in the schema.

    `neighbor` is (measure, sample, rank), and `ties` and `ties_correct` are (measure, sample).
    `truth` and `gallery_classes` are codes into `classes`. The first `voters` ranks vote. With
    `leave_one_out`, sample i is gallery row i.
    """
    each = []
    for measure in range(len(neighbor)):
        figures = _walk(neighbor[measure], truth, gallery_classes, voters, leave_one_out)
        figures |= _by_class(truth, figures["predicted"], len(classes))
        figures |= _under_tie_rules(*dask.compute(ties[measure], ties_correct[measure]))
        each.append(figures)
    result: dict[str, Any] = {name: np.stack([one[name] for one in each]) for name in each[0]}
    codes = result["predicted"]
    result |= _significance(codes == truth)
    result |= {
        "predicted": _names(codes, classes),
        "confusion": da.stack([_confusion(truth, row, len(classes)) for row in codes]),
        "true_class": classes,
        "predicted_class": classes,
        "baseline": np.bincount(truth).max() / len(truth),
    }
    if leave_one_out:
        stretches = 1 + np.count_nonzero(np.diff(truth))
        result["sorted_by_class"] = stretches == np.count_nonzero(np.bincount(truth))
    return result


def _batches(neighbor: da.Array) -> Iterator[tuple[slice, np.ndarray]]:
    """The rows of one measure in order, a few whole blocks at a time."""
    ends = np.cumsum(neighbor.chunks[0])
    closes_batch = np.diff(ends * neighbor.shape[1] // BATCH_ENTRIES, append=-1) != 0
    for start, stop in pairwise([0, *ends[closes_batch]]):
        yield slice(start, stop), neighbor[start:stop].compute()


def _walk(
    neighbor: da.Array,
    truth: np.ndarray,
    gallery_classes: np.ndarray,
    voters: int,
    leave_one_out: bool,
) -> dict[str, Any]:
    """The figures of one measure that need its neighbour lists."""
    samples, k = neighbor.shape
    voters = min(voters, k)
    # Position -1, for no neighbour, picks the entry added at the end of these two.
    class_of = np.append(gallery_classes, np.int32(NONE))
    occurrences = np.zeros(len(class_of), np.int64)
    predicted, nearest = np.empty(samples, np.int32), np.empty(samples, np.int64)
    margin = np.empty(samples, np.float32)
    right_at, first_hits = np.zeros(voters, np.int64), np.zeros(k, np.int64)
    for rows, positions in _batches(neighbor):
        ballots, own = class_of[positions], truth[rows, None]
        winners = running_winners(ballots[:, :voters])
        hits = ballots == own
        backers = (ballots[:, :voters] == winners[:, -1:]) & (winners[:, -1:] != NONE)
        predicted[rows], nearest[rows] = winners[:, -1], positions[:, 0]
        margin[rows] = (backers.sum(axis=1) - hits[:, :voters].sum(axis=1)) / voters
        right_at += (winners == own).sum(axis=0)
        first_hits += np.bincount(hits.argmax(axis=1)[hits.any(axis=1)], minlength=k)
        np.add.at(occurrences, positions.ravel(), 1)

    wrong = predicted != truth
    figures = {
        "predicted": predicted,
        "accuracy_at_k": np.pad(right_at, (0, k - voters), "edge") / samples,
        "recall_at_k": first_hits.cumsum() / samples,
        "mean_reciprocal_rank": (first_hits / np.arange(1, k + 1)).sum() / samples,
        "hubness": skewness(occurrences[:-1]),
    }
    if leave_one_out:
        margin[wrong[nearest]] /= 2  # The bad label may be the neighbour's.
        adjacent = (abs(nearest - np.arange(samples)) == 1) & (nearest != NONE)
        figures["adjacent_share"] = adjacent.mean()
    return figures | {"suspicion": np.where(wrong, margin, np.nan)}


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


def _names(codes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The classes for these codes. No prediction is empty text, or NaN among numbers."""
    if classes.dtype.kind in "OUT":
        return np.append(classes.astype(object), "")[codes]
    return (np.append(classes, np.nan) if (codes == NONE).any() else classes)[codes]


def _confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> da.Array:
    """One confusion matrix, lazy because thousands of classes make it far larger than its data."""
    cells = (truth.astype(np.int64) * classes + predicted)[predicted != NONE]
    cells, counts = np.unique(cells, return_counts=True)
    bands = []
    for start, stop in pairwise([*range(0, classes, max(1, BATCH_ENTRIES // classes)), classes]):
        part = slice(*np.searchsorted(cells, [start * classes, stop * classes]))
        shape = (stop - start, classes)
        band = dask.delayed(_fill)(shape, cells[part] - start * classes, counts[part])
        bands.append(da.from_delayed(band, shape, np.int64))
    return da.concatenate(bands)


def _fill(shape: tuple[int, int], cells: np.ndarray, counts: np.ndarray) -> np.ndarray:
    band = np.zeros(shape, np.int64)
    band.flat[cells] = counts
    return band
