"""The scores that a model is tuned for, and how each one reads."""

from typing import NamedTuple

import xarray as xr

from bregdask._results.lookup import parameter
from bregdask._results.wording import amount, percent

COVERAGE = 0.9  # of sets and intervals, unless another is asked for
UNLIKE = 0.995  # the novelty above which a row counts as unlike the training rows
DRIFT_ROWS = 10  # the fewest that are tested for drift


class Scoring(NamedTuple):
    name: str
    article: str
    title: str
    of_classes: bool
    higher_is_better: bool = True
    is_share: bool = False  # of the rows, so that it reads as a percentage

    @property
    def variable(self) -> str:
        return self.name.replace("-", "_")

    def text(self, value: float) -> str:
        if self.is_share:
            return percent(value)
        return amount(value) if self.name == "mae" else f"{value:.3f}"


SCORES = {
    each.name: each
    for each in (
        Scoring("accuracy", "an", "accuracy", True, is_share=True),
        Scoring("balanced-accuracy", "a", "balanced accuracy", True, is_share=True),
        Scoring("log-loss", "a", "log loss", True, higher_is_better=False),
        Scoring("r2", "an", "R²", False),
        Scoring("mae", "a", "mean absolute error", False, higher_is_better=False),
    )
}
OTHERS = [each for each in SCORES.values() if not each.is_share]


def estimate_column(model: xr.Dataset) -> str:
    """Under which a table of several results lists a model's estimate."""
    scoring = SCORES[parameter(model, "score")]
    return "accuracy" if scoring.is_share else scoring.variable
