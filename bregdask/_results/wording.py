"""How values read in the terminal and in the report."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

SUSPECTS = 20  # that a report lists, and marks on its map
EXPLAINED = 5  # the heaviest neighbours of a prediction, whose near and far columns are stored
HEADINGS = {
    "accuracy_without_copies": "without copies",
    "grouped_accuracy": "copies apart",
    "p_holm": "Holm p",
    "p_value": "p",
    "map_at_r": "MAP@R",
    "r_precision": "R-precision",
    "brier": "Brier",
    "r2": "R²",
    "column_drift": "drift",
    "mae": "mean error",
    "balanced_accuracy": "balanced",
    "mean_reciprocal_rank": "MRR",
    "recall_at_k": "recall@k",
}
_FORMATS = {
    "{:,}": ["rows", "kept_rows", "scored_rows", "correct"],
    "{:.2f}": ["suspicion", "novelty", "hubness", "column_drift"],
    "{:.3f}": ["label_quality", "weight"],
    "{:.4f}": ["brier", "r2", "log_loss", "map_at_r", "r_precision", "mean_reciprocal_rank"],
    "{:.4g}": ["distance", "similarity"],
    "{:.6g}": ["threshold"],
    "{:.10g}": ["score"],
    "{:.1%}": ["share_of_rows", "covered", "found", "right_when_predicted"],
    "{:+.2%}": ["accuracy_change", "gain"],
    "{:%Y-%m-%d %H:%M}": ["date"],
}
_AMOUNTS = ("target", "neighbor_target", "low", "high", "error", "width", "mae", "change")


def printable(value: Any) -> str:
    """A value as text, with control characters spelled out so that they cannot act."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def count(number: int, noun: str, plural: str = "") -> str:
    """Such as '1 row' or '1,200 rows'."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def series(names: Sequence[str]) -> str:
    """Such as 'a, b and c'."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def classifier(rule: str, transform: str | None, vote: str | None) -> str:
    """Such as '5-NN after the transform rank, with a linear vote'."""
    after = f" after the transform {transform}" * (transform not in (None, "none"))
    return rule + after + f", with a {vote} vote" * (vote is not None)


def percent(fraction: float) -> str:
    """Two decimals, or more where that would round a few errors away."""
    return f"{fraction:.4%}" if 0.9999 < fraction < 1 else f"{fraction:.2%}"


def amount(value: float, digits: int = 4) -> str:
    """In a target's units: so many significant digits, or a whole number if it has more."""
    whole = 10 ** (digits - 1) <= abs(value) < 1e15
    return f"{value:,.0f}" if whole else f"{value:,.{digits}g}"


def interval(low: float, high: float) -> str:
    return f"{percent(low)[:-1]}-{percent(high)}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _style(column: str, of_numbers: bool) -> Callable[[Any], str]:
    if column in _AMOUNTS or (column == "predicted" and of_numbers):
        return partial(amount, digits=5)
    if column in ("p_value", "p_holm"):
        return p_value
    if pattern := next((each for each, names in _FORMATS.items() if column in names), None):
        return pattern.format
    shares = ("accuracy", "recall", "precision", "balanced", "k=", "confidence", "grouped_accuracy")
    return percent if column.startswith(shares) else printable


def as_text(frame: "pd.DataFrame") -> "pd.DataFrame":
    """A table for reading. `attrs["numeric"]` says which columns align to the right."""
    import pandas as pd

    def cells(name: str) -> list[str]:
        """A kept column may have any name, and is text all the same."""
        style = _style(name, "low" in frame or "width" in frame)
        return [
            printable(value) if isinstance(value, str) else "" if pd.isna(value) else style(value)
            for value in frame[name]
        ]

    text = pd.DataFrame({name: cells(name) for name in map(str, frame)})
    text.columns = [printable(HEADINGS.get(name, name.replace("_", " "))) for name in text]
    text.attrs["numeric"] = [dtype.kind in "iuf" for dtype in frame.dtypes]
    return text
