"""Which transforms and measures fit into a time limit.

It goes by the cost model and not by a clock, so the same limit gives the same model again.
"""

from bregdask._metrics.measure import Measure
from bregdask._neighbors.costs import HERTZ
from bregdask._neighbors.index import Index
from bregdask._neighbors.strategy import choose
from bregdask._preprocess.transforms.transform import is_supervised, learns_distance
from bregdask._protocols.folds import FOLDS
from bregdask._selection import halving
from bregdask._selection.candidates import KS
from bregdask._selection.importance import PREDICTIONS
from bregdask._tasks.context import Context
from bregdask._tasks.resources import Resources
from bregdask._tasks.rows import LabelledRows

Pairing = tuple[str, Measure]
_USUAL = "standard", "euclidean"
# Seconds on one thread: for a row's votes, for its kriging, for a search, and for a learned fit.
_VOTE, _KRIGING, _SEARCH, _FIT, _FIT_A_FEATURE = 2e-5, 8e-5, 0.02, 0.15, 0.004
_MARGIN = 1.5  # Threads seldom share the work evenly.


def within(
    seconds: float, pairings: list[Pairing], rows: LabelledRows, context: Context
) -> list[int]:
    """The numbers of those to try: the usual one, the learned ones, and then others in turn."""
    if (planned := context.checkpoints.get("within-the-limit")) is not None:
        return [n for n, (name, measure) in enumerate(pairings) if [name, measure.name] in planned]
    order = sorted(
        range(len(pairings)),
        key=lambda n: (
            (pairings[n][0], pairings[n][1].name) != _USUAL,
            not learns_distance(pairings[n][0]),
        ),
    )
    search, threads, chosen = (
        _search_seconds(pairings, rows),
        Resources.current().threads,
        order[:1],
    )
    for number in order[1:]:
        names = [pairings[n][0] for n in (*chosen, number)]
        if _MARGIN * _seconds(names, len(rows), rows.rows.width, search, threads) <= seconds:
            chosen.append(number)
    planned = [[pairings[n][0], pairings[n][1].name] for n in chosen]
    context.checkpoints.put("within-the-limit", planned)  # for a run that resumes on other threads
    return sorted(chosen)


def _search_seconds(pairings: list[Pairing], rows: LabelledRows) -> float:
    """For every row's neighbours on one thread, if none is pruned."""
    index, k = Index(pairings[0][1], rows), min(KS[-1], len(rows) - 1)
    cost = choose(index.search(None, k, Context(), one_of_many=True), ["brute"])[1]
    return (cost.screening + cost.rescoring + cost.reading) / HERTZ


def _seconds(transforms: list[str], rows: int, width: int, search: float, threads: int) -> float:
    learned = sum(map(learns_distance, transforms))
    each = [
        (search + _SEARCH) * (1 + is_supervised(name))
        + rows * (_VOTE + _KRIGING * learns_distance(name))
        for name in transforms
    ]
    rounds, final = halving.expected(rows, FOLDS, list(map(is_supervised, transforms)))
    early = sum(added / rows * share for added, share in rounds) * sum(each)
    members = max(learned, 1) * max(each)  # The winner's rows are judged, and its columns weighed.
    shared = early + max(final * sum(each), members) + members + 4 * search
    fit, fits = _FIT + _FIT_A_FEATURE * width, learned * (FOLDS + 1)
    return shared / threads + fit * -(-fits // threads) + members * min(PREDICTIONS / rows, 4)
