"""How much the held-out score falls when a column's values are shuffled among the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bregdask._metrics.rules import defined_rows
from bregdask._model.model import Member, Model
from bregdask._model.target import Target, Votes
from bregdask._monitor import Monitor
from bregdask._results.scores import SCORES
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows, Rows

MOST_COLUMNS = 250
_MOST_ROWS, PREDICTIONS = 1000, 7500  # for one column, and for them all


def importances(
    folds: Sequence[tuple[list[Member], np.ndarray]],
    training: LabelledRows,
    target: Target,
    column: np.ndarray,
    context: Context,
) -> np.ndarray:
    """`folds` has members and, in a random order, the rows that they score. `column` is by feature.

    The rows come from the first folds, as few as will do.
    """
    columns, context = column.max() + 1, replace(context, monitor=Monitor(), strategies={})
    if columns > MOST_COLUMNS:
        return np.full(columns, np.nan)
    wanted, sums, whole = min(_MOST_ROWS, PREDICTIONS // columns), np.zeros(columns + 1), 0.0
    for number, (members, scored) in enumerate(folds):
        if not len(rows := scored[target.weights[scored] > 0][:wanted]):
            continue
        ascending, order = np.unique(rows, return_inverse=True)
        x = np.asarray(training.rows.take(ascending).gather(), np.float64)[order]
        # Each row gets the value of the next. The last copy of them all stays as it is.
        shuffled = column == np.arange(columns + 1)[:, None, None]
        changed = np.where(shuffled, np.roll(x, 1, axis=0), x).reshape(-1, x.shape[1])
        for member in members:
            mapped = member.transform.apply(changed) if member.transform else changed
            if len(defined := defined_rows(member.measure.rules, mapped)) < len(changed):
                undefined = np.delete(np.arange(len(changed)), defined)
                changed[undefined] = x[undefined % len(x)]
        every = np.tile(rows, columns + 1)
        queries = LabelledRows(Rows.of(changed), *(each[every] for each in training.codes()))
        model = Model(members, [m.index(training) for m in members], target, f"shuffled-{number}")
        scores = model.vote(queries, _scores, context, rows=every)[0]["score"]
        sums += scores.reshape(columns + 1, -1) @ target.weights[rows]
        whole += target.denominators(rows) @ target.weights[rows]
        wanted -= len(rows)
    sign = 1 if SCORES[target.score].higher_is_better else -1
    return sign * (sums[-1] - sums[:-1]) / max(whole, 1e-300) * target.unit + 0.0


def _scores(target: Target, votes: Votes, rows: np.ndarray) -> Arrays:
    return target.scores_of(votes, rows)
