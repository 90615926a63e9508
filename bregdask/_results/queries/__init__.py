"""Questions that a stored result can answer without its features."""

from bregdask._results.queries.changes import compare
from bregdask._results.queries.history import runs
from bregdask._results.queries.mistakes import errors
from bregdask._results.queries.samples import neighbors

__all__ = ["compare", "errors", "neighbors", "runs"]
