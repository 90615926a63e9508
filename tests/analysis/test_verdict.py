import numpy as np
import pytest
from analysis.handmade import evaluation, right_on

from bregdask._commands.results import summarise

ROWS = np.arange(200)


def summary_of(*, ties=None, **right):
    return summarise(evaluation(*right_on(**right), ties=ties))


def test_a_clear_winner_is_named():
    summary = summary_of(a=ROWS < 150, b=ROWS < 190)
    assert summary.verdict.startswith("b is the best measure, with 95.00%")
    assert summary.warnings == []


def test_the_correction_for_many_tests_can_undo_a_win():
    """Six wins and no loss give p = 1/32: enough for one test, and not for two."""
    assert "a is the best" in summary_of(a=ROWS < 190, b=ROWS < 184).verdict
    assert summary_of(a=ROWS < 190, b=ROWS < 184, c=ROWS < 184, d=ROWS < 9).verdict == (
        "No clear winner: b and c cannot be told apart from a (95.00%)."
    )


@pytest.mark.parametrize(("rival", "warned"), [(189, True), (191, True), (180, False)])
def test_a_few_ties_matter_only_near_a_rival(rival, warned):
    tied = np.isin(ROWS, [0, 1, 198, 199])
    ties = {"a": (1 + tied, (ROWS < 190) | tied)}
    warnings = summary_of(a=ROWS < 190, b=rival > ROWS, ties=ties).warnings
    assert warnings == ["The tie rule decides the ranking: another could move a."] * warned


def test_many_ties_matter_even_without_a_rival():
    [warning] = summary_of(a=ROWS < 190, ties={"a": (1 + (ROWS >= 50), 1)}).warnings
    assert "a is decided by ties: its 1-NN count is anywhere from 50 to 200" in warning


def test_several_tied_measures_share_one_warning():
    ties = {name: (1 + (first <= ROWS), 1) for name, first in (("a", 50), ("b", 60))}
    warning, _ = summary_of(a=ROWS < 190, b=ROWS < 180, ties=ties).warnings
    assert "decided by ties" in warning
    assert "a (50 to 200) and b (60 to 200)" in warning


def test_a_measure_no_better_than_guessing_is_flagged():
    [warning] = summary_of(a=ROWS < 105).warnings
    assert "commonest class (50.00%)" in warning


@pytest.mark.parametrize(
    ("labels", "extra", "hinted"),
    [
        (ROWS // 10 % 2, None, True),
        (ROWS // 100, None, False),
        (ROWS // 10 % 2, {"group": ROWS % 2}, False),
    ],
    ids=["frames", "sorted by class", "already grouped"],
)
def test_grouping_is_suggested_for_sequences(labels, extra, hinted):
    warnings = summarise(evaluation({"a": ROWS ^ 1}, labels, extra=extra)).warnings
    assert any("--group" in warning for warning in warnings) == hinted
