"""Questions that a stored result can answer without its features."""

from bregdask._analysis.queries.changes import compare
from bregdask._analysis.queries.history import runs
from bregdask._analysis.queries.mistakes import errors
from bregdask._analysis.queries.samples import neighbors

__all__ = ["compare", "errors", "neighbors", "runs"]
