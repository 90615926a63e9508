"""From neighbour lists to every figure of an evaluation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import dask
import dask.array as da
import numpy as np

from bregdask._kernels.votes import NONE, Voters
from bregdask._model.classes import class_names
from bregdask._model.heads import Head, Neighbors, Points, Uniform
from bregdask._neighbors.index import Index
from bregdask._neighbors.together import vectors_of
from bregdask._preprocess.transforms.transform import kernel_of
from bregdask._protocols.folds import View
from bregdask._protocols.prepare import Prepared
from bregdask._results.statistics import holm, mcnemar, skewness, wilson
from bregdask._tasks.rows import LabelledRows

# Neighbours, or cells of a confusion matrix, that are in memory at one time.
BATCH_ENTRIES = 2**20
MANY_CLASSES = 12_000
Batch = tuple[slice, np.ndarray, np.ndarray]


class Weighting(NamedTuple):
    """A head, and what it needs of one measure's lists."""

    head: Head
    rdist: da.Array  # shaped like the neighbours
    views: Sequence[View]
    reference: LabelledRows

    @classmethod
    def each(cls, head: Head, prepared: Prepared, found: list[dict[str, Any]]) -> list[Self]:
        views = prepared.views or [[View(prepared.transform, m)] for m in prepared.measures]
        reference, lists = prepared.labelled_rows()[0], zip(found, views, strict=True)
        return [cls(head, own["separation"], folds, reference) for own, folds in lists]

    def neighbors(self, batch: Batch, labels: np.ndarray) -> Neighbors:
        rows, positions, rdist = batch
        distances = self.views[0].measure.distances(rdist)
        nearest = Neighbors(positions, distances, Voters.one_by_one(labels))
        if not self.head.needs_points:
            return nearest
        vectors: list[np.ndarray] = []
        places, kernels = np.empty_like(positions[:, : self.head.k]), None
        for transform, measure, scored in self.views:
            own = slice(None) if scored is None else np.isin(np.r_[rows], scored)
            index = Index(measure, self.reference.transformed(transform))
            if len(lists := positions[own, : self.head.k]):
                more, found = vectors_of(index, lists)
                places[own] = np.where(found < 0, -1, found + sum(map(len, vectors)))
                vectors.append(more)
            if (kernel := kernel_of(transform, measure)) is not None:
                kernels = np.empty((len(positions), len(kernel))) if kernels is None else kernels
                kernels[own] = kernel
        # Folds may differ in the number of their features.
        width = max(each.shape[1] for each in vectors)
        padded = np.vstack([np.pad(each, [(0, 0), (0, width - each.shape[1])]) for each in vectors])
        return nearest._replace(points=Points(padded, places, rdist, kernels, {}))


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
    weightings: Sequence[Weighting] = (),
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
        own = weightings[measure] if weightings else None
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
    for batch in _batches(neighbor, weighting):
        nearest = weighting.neighbors(batch, class_of[batch[1]])
        found.append(head.tally(nearest, np.array([head.k])).winner[:, 0])
    return np.concatenate(found)


def _batches(neighbor: da.Array, weighting: Weighting | None = None) -> Iterator[Batch]:
    """The rows of one measure in order, a few whole blocks at a time, with reduced distances."""
    ends = np.cumsum(neighbor.chunks[0])
    closes_batch = np.diff(ends * neighbor.shape[1] // BATCH_ENTRIES, append=-1) != 0
    for start, stop in pairwise([0, *ends[closes_batch]]):
        distance = None if weighting is None else weighting.rdist[start:stop]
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
    for batch in lists:
        rows, positions, zeros = batch
        neighbor_labels, own = class_of[positions[:, :k]], truth[rows, None]
        if weighting:
            nearest = weighting.neighbors(batch, neighbor_labels)
        else:
            nearest = Neighbors(positions, zeros, Voters.one_by_one(neighbor_labels))
        votes = head.tally(nearest, np.arange(1, voters + 1), truth[rows])
        hits, turnout = neighbor_labels == own, (neighbor_labels[:, :voters] != NONE).mean(axis=1)
        predicted[rows], first[rows] = votes.winner[:, -1], positions[:, 0]
        margin[rows] = (votes.winner_share - votes.own_share).clip(0, 1)[:, -1] * turnout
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
