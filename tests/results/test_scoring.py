from collections import Counter

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from results.handmade import assessed, small_batches
from scipy import stats
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from bregdask._kernels.votes import Voters, tally
from bregdask._results import statistics

CLASSES = np.array(["a", "b", "c", "d", "e"])


def naive_vote(neighbor_labels):
    """Counter keeps the order of first appearance among equal counts."""
    cast = [label for label in neighbor_labels if label >= 0]
    return Counter(cast).most_common(1)[0][0] if cast else -1


def assess(neighbor, truth, reference, classes=CLASSES, ties=None, ties_correct=None, **options):
    neighbor = np.asarray(neighbor)
    ones = np.ones(neighbor.shape[:2], int)
    return assessed(
        da.from_array(neighbor, chunks=(1, 37, -1)),
        da.from_array(ones if ties is None else np.asarray(ties)),
        da.from_array(ones if ties_correct is None else np.asarray(ties_correct)),
        np.asarray(truth, np.int32),
        np.asarray(reference, np.int32),
        classes,
        **{"voters": neighbor.shape[2]} | options,
    )


@pytest.fixture(scope="module")
def case():
    """Four measures of falling quality. No sample is of class e, though reference rows are."""
    rng = np.random.default_rng(0)
    reference, truth = np.arange(150) % 5, rng.choice(4, 300, p=[0.5, 0.3, 0.1, 0.1])
    closeness = rng.random((4, 300, 150))
    closeness += np.multiply.outer([0.03, 0.06, 0.05, 0.0], truth[:, None] == reference)
    neighbor = np.argsort(-closeness)[..., :6]
    with small_batches(10):
        return assess(neighbor, truth, reference), neighbor, truth, reference


@given(st.integers(1, 20), st.integers(1, 2000), st.integers(0, 99))
def test_every_prefix_is_voted_like_a_naive_count(k, classes, seed):
    rng = np.random.default_rng(seed)
    neighbor_labels = rng.choice(rng.integers(classes, size=4), (12, k)).astype(np.int32)
    neighbor_labels[np.arange(k) >= rng.integers(0, 2 * k, (12, 1))] = -1
    expected = [[naive_vote(row[: rank + 1]) for rank in range(k)] for row in neighbor_labels]
    votes = tally(
        Voters.one_by_one(neighbor_labels), np.ones(neighbor_labels.shape), np.arange(1, k + 1)
    )
    assert votes.winner.tolist() == expected


def test_class_figures_match_scikit_learn(case):
    result, neighbor, truth, reference = case
    for measure, lists in enumerate(neighbor):
        one = result.isel(measure=measure)
        predicted = np.array([naive_vote(row) for row in reference[lists]])
        precision, recall, _, _ = metrics.precision_recall_fscore_support(
            truth, predicted, labels=range(5), average=None, zero_division=np.nan
        )
        assert one.predicted.values.tolist() == CLASSES[predicted].tolist()
        assert one.accuracy == metrics.accuracy_score(truth, predicted)
        assert (one.confusion == metrics.confusion_matrix(truth, predicted, labels=range(5))).all()
        np.testing.assert_allclose(one.precision, precision)
        np.testing.assert_allclose(one.recall, recall)
        np.testing.assert_allclose(
            one.balanced_accuracy,
            metrics.recall_score(truth, predicted, labels=range(4), average="macro"),
        )
    assert result.baseline == DummyClassifier().fit(truth, truth).score(truth, truth)


def test_rank_figures_match_independent_ones(case):
    result, neighbor, truth, reference = case
    for measure, lists in enumerate(neighbor):
        one, neighbor_labels = result.isel(measure=measure), reference[lists]
        # A class scores by its nearest member, and the other ranks are filled with dummies.
        first = np.array(
            [[*row, own].index(own) for row, own in zip(neighbor_labels, truth, strict=True)]
        )
        scores = np.tile(-np.arange(7.0), (300, 1))
        for k in range(1, 7):
            votes = [naive_vote(row[:k]) for row in neighbor_labels]
            assert one.accuracy_at_k[k - 1] == metrics.accuracy_score(truth, votes)
            assert one.recall_at_k[k - 1] == metrics.top_k_accuracy_score(
                first, scores, k=k, labels=range(7)
            )
        found = first < 6
        precision = metrics.label_ranking_average_precision_score(
            np.eye(7)[first[found]], scores[found]
        )
        np.testing.assert_allclose(one.mean_reciprocal_rank, precision * found.mean())
        np.testing.assert_allclose(one.hubness, stats.skew(np.bincount(lists.ravel(), None, 150)))


def test_significance_matches_statsmodels(case):
    result, _, truth, _ = case
    right = result.predicted.values == CLASSES[truth]
    assert result.accuracy.argmax("measure") == 1
    others = [0, 2, 3]
    p = [mcnemar(metrics.confusion_matrix(right[1], right[other])).pvalue for other in others]
    np.testing.assert_allclose(result.p_value[others], p)
    np.testing.assert_allclose(result.p_holm[others], multipletests(p, method="holm")[1])
    assert np.isnan(result.p_holm[1])
    np.testing.assert_allclose(
        [result.accuracy_low, result.accuracy_high],
        proportion_confint(right.sum(axis=1), 300, method="wilson"),
    )


@pytest.mark.parametrize(("correct", "total"), [(0, 1), (1, 1), (0, 9), (9, 9), (10**6, 10**7)])
def test_wilson_at_the_edges(correct, total):
    expected = stats.binomtest(correct, total).proportion_ci(method="wilson")
    np.testing.assert_allclose(statistics.wilson(np.array(correct), total), expected)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (1, 0), (5, 5), (9, 1), (200_900, 200_000)])
def test_mcnemar_at_the_edges(wins, losses):
    first = np.repeat([True, False], [wins, losses])
    expected = mcnemar([[0, wins], [losses, 0]]).pvalue
    assert statistics.mcnemar(first, ~first) == pytest.approx(expected)


@pytest.mark.parametrize("p", [[0.2], [0.011, 0.01, 0.01, 0.001], [1.0, 0.6, 0.02]])
def test_holm_with_equal_and_large_values(p):
    expected = multipletests(p, method="holm")[1]
    np.testing.assert_allclose(statistics.holm(np.array(p)), expected)


@pytest.mark.parametrize(
    ("classes", "predicted"), [(["x", "y"], ["y", "", "x"]), ([3, 7], [7, np.nan, 3])]
)
def test_a_sample_without_neighbours_is_wrong_and_in_no_cell(classes, predicted):
    one = assess(
        [[[1, -1], [-1, -1], [0, 1]]],
        truth=[1, 1, 1],
        reference=[0, 1],
        classes=np.array(classes),
        ties=[[1, 0, 2]],
        ties_correct=[[1, 0, 1]],
    ).isel(measure=0)
    np.testing.assert_array_equal(one.predicted, predicted)
    np.testing.assert_array_equal(one.suspicion, [np.nan, 0, 0])
    assert one.confusion.values.tolist() == [[0, 0], [1, 1]]
    assert (one.accuracy, one.recall[1]) == (1 / 3, 1 / 3)
    assert (one.accuracy_worst, one.accuracy_expected, one.accuracy_best) == (1 / 3, 0.5, 2 / 3)


def test_only_the_voters_vote():
    one = assess([[[0, 1, 2]]], truth=[1], reference=[0, 1, 1], voters=1).isel(measure=0)
    assert one.accuracy_at_k.values.tolist() == [0, 0, 0]
    assert one.recall_at_k.values.tolist() == [0, 1, 1]


@pytest.mark.parametrize(("truth", "in_order"), [([1, 1, 0, 0], True), ([0, 1, 1, 0], False)])
def test_signs_of_a_sequence(truth, in_order):
    result = assess([[[-1], [2], [1], [0]]], truth, truth, leave_one_out=True)
    assert result.adjacent_share.item() == 0.5
    assert result.sorted_by_class == in_order
