"""The correction for having picked the best, on candidates whose true accuracy is known."""

import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from bregdask._selection import halving
from bregdask._selection.estimate import corrected


def estimate(right, size=1, judging=None):
    """`right` is (unit, candidate), and each unit has `size` rows that share its outcome."""
    units = len(right)
    judging = np.ones(units, bool) if judging is None else judging
    sums = 2.0 * size * ~right, 1.0 * size * right, np.full(units, float(size))
    return corrected(*sums, judging, size * judging.sum(), seed=0)


def test_one_candidate_gets_its_accuracy_and_wilsons_interval():
    found = estimate(np.arange(1000)[:, None] < 830)
    assert found == pytest.approx((0.83, *proportion_confint(830, 1000, method="wilson")), abs=1e-4)


@pytest.mark.parametrize(("units", "size", "candidates"), [(100, 1, 100), (12, 50, 10)])
def test_the_luckiest_of_equal_candidates_is_not_believed(units, size, candidates):
    trials = np.random.default_rng(0).random((150, units, candidates)) < 0.5
    value, low, high = np.array([estimate(right, size) for right in trials]).T
    assert trials.mean(axis=1).max(axis=1).mean() > 0.6
    assert value.mean() == pytest.approx(0.5, abs=0.025)
    assert np.mean((low <= 0.5) & (high >= 0.5)) > 0.9


def test_a_candidate_that_is_truly_better_is_believed():
    right = np.random.default_rng(0).random((2000, 50)) < np.r_[0.9, np.full(49, 0.7)]
    assert estimate(right).value == pytest.approx(right[:, 0].mean())


def test_rows_that_chose_the_finalists_do_not_judge_them():
    trials = np.random.default_rng(0).random((60, 100, 400)) < 0.5
    raced = np.arange(100) < 20
    finalists = [right[:, np.argsort(right[raced].sum(axis=0))[-3:]] for right in trials]
    assert np.mean([estimate(right).value for right in finalists]) > 0.54
    fair = np.mean([estimate(right, judging=~raced).value for right in finalists])
    assert fair == pytest.approx(0.5, abs=0.02)


def test_on_many_rows_a_pipeline_with_folds_takes_two_places_in_the_final():
    folded = [True, True, False]
    assert halving.finalists([1, 0, 2], folded, 10_000, []) == [1, 0, 2]
    assert halving.finalists([1, 0, 2], folded, 100_000, []) == [1, 2]


def test_the_blended_pipelines_reach_the_final_together():
    folded = [False, False, True, True, False]
    assert sorted(halving.finalists([0, 2, 1], folded, 10_000, [2, 3])) == [0, 1, 2, 3]
    assert halving.finalists([0, 4, 1], folded, 10_000, [2, 3]) == [0, 4, 1]
    assert halving.finalists([3, 0, 1], folded, 100_000, [2, 3]) == [2, 3]
