"""The report of a model: how good it is and what it misses, and then how it was found."""

from posixpath import basename
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._preprocess.transforms.transform import is_supervised
from bregdask._results import missed
from bregdask._results.kept import table_of
from bregdask._results.lookup import members_of, parameter, plain, take, winner_of
from bregdask._results.queries.mistakes import errors
from bregdask._results.queries.samples import NearFar, in_words
from bregdask._results.report import figures
from bregdask._results.report.columns import of_columns
from bregdask._results.report.scatter import map_of
from bregdask._results.scores import SCORES
from bregdask._results.summaries import models
from bregdask._results.wording import SUSPECTS, amount, count

_CLASSES = 12
_COLUMNS = 40
_DOTS = 1500


def of_model(model: xr.Dataset, near_far: NearFar) -> dict[str, Any]:
    summary, scoring = models.of_model(model), SCORES[parameter(model, "score")]
    ends = (scoring.text(float(model[f"estimate_{end}"])) for end in ("low", "high"))
    cards = [
        (scoring.text(float(model["estimate"])), f"{scoring.title} to expect", " to ".join(ends)),
        (scoring.text(float(model["baseline"])), "without a model", models.constant_answer(model)),
    ]
    if "test_rows" in model:
        tested, rows = float(model[f"test_{scoring.variable}"]), int(model["test_rows"])
        cards.append((scoring.text(tested), "on the test set", count(rows, "row")))
    own = _of_classes(model) if scoring.of_classes else _of_numbers(model)
    return (
        own
        | of_columns(model)
        | _of_search(model, summary.tables["candidates"])
        | {
            "summary": summary,
            "title": _title(model),
            "cards": [*cards, own["card"]],
            "of_classes": scoring.of_classes,
            "explained": [_explained(model, near_far, *each) for each in own["examples"]],
            "blended": model.sizes["member"] > 1,
            "supervised": any(is_supervised(each["transform"]) for each in members_of(model)),
            "voters": sum(each["k"] for each in members_of(model)),
            "kriging": any(each["vote"] == "kriging" for each in members_of(model)),
            "later_rows": int((model["time_block"] >= 0).sum()) if "time_block" in model else 0,
            "map": map_of(model),
            "suspects": errors(model, limit=SUSPECTS),
        }
    )


def _title(model: xr.Dataset) -> str:
    reading = model.attrs["reading"]
    column = str(reading.get("label") or reading.get("target") or "#")
    if column.startswith("#") or column.isdigit() or column in ("first", "last"):
        column = "the target" if "target" in model else "the label"
    paths = [] if "tuning_due" in model else parameter(model, "sources") or []
    paths = [path for path in paths if not path.startswith("(")] or model.attrs.get("data", [])
    if not paths:
        return f"Predicting {column} from {count(model.sizes['sample'], 'row')}"
    more = f" and {len(paths) - 1:,} more" * (len(paths) > 1)
    return f"Predicting {column} in {basename(paths[0].rstrip('/'))}{more}"


def _of_classes(model: xr.Dataset) -> dict[str, Any]:
    (own, predicted), classes = missed.codes_of(model), missed.by_class(model).head(_CLASSES)
    shown, worst = np.sort(classes.index), classes.iloc[0]
    rows, columns = (pd.Index(shown).get_indexer(each) for each in (own, predicted))
    matrix = np.zeros((len(shown) + 1,) * 2, int)
    np.add.at(matrix, (rows, columns), 1)
    names, right = model["known_class"].values[shown].tolist(), own == predicted
    sure = model.get("confidence", model["label_quality"]).values
    voted = predicted >= 0
    examples = [
        ("A typical prediction", _middle(sure, right & (own != classes.index[0]))),
        ("A row of the hardest class", _middle(sure, right & (own == classes.index[0]))),
        ("A mistake", _middle(sure, ~right & voted)),
    ]
    return {
        "card": (f"{1 - worst['recall']:.0%}", "missed", f"of the rows of {str(worst['class'])!r}"),
        "classes": classes.rename(columns={"recall": "found", "precision": "right_when_predicted"}),
        "mistakes": figures.confusion_figures(matrix[None, :-1, :-1], names)[0],
        "calibration": figures.reliability_figure(sure[voted], right[voted])
        if "confidence" in model
        else None,
        "examples": [each for each in examples if each[1] is not None],
    }


def _of_numbers(model: xr.Dataset) -> dict[str, Any]:
    truth, predicted, low, high = (model[n].values for n in ("target", "predicted", "low", "high"))
    inside, width, sizes = (low <= truth) & (truth <= high), high - low, abs(predicted - truth)
    voted = ~np.isnan(predicted)
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(voted))[:_DOTS]
    examples = [
        ("A typical prediction", _middle(sizes, inside)),
        ("An unsure one", _middle(width, inside & (width > np.sort(width)[voted.sum() * 4 // 5]))),
        ("A miss", _middle(sizes, ~inside & voted)),
    ]
    return {
        "card": (amount(np.nanmedian(sizes)), "typical error", "half of the errors are larger"),
        "mistakes": figures.residual_figure(predicted[drawn], truth[drawn], inside[drawn]),
        "calibration": missed.by_width(model),
        "examples": [each for each in examples if each[1] is not None],
    }


def _middle(values: np.ndarray, among: np.ndarray) -> int | None:
    """The row with the median value."""
    rows = np.flatnonzero(among)
    return int(rows[np.argsort(values[rows], kind="stable")[len(rows) // 2]]) if len(rows) else None


def _explained(model: xr.Dataset, near_far: NearFar, title: str, row: int) -> dict[str, Any]:
    def own(name: str) -> Any:
        return take(model[name], np.array([row])).tolist()[0]

    if "target" in model:
        value, low, high, truth = (amount(own(n)) for n in ("predicted", "low", "high", "target"))
        said = f"{value}, and likely between {low} and {high}. It is {truth}."
    else:
        sure = f", with a confidence of {own('confidence'):.0%}" if "confidence" in model else ""
        said = f"{str(own('predicted'))!r}{sure}. Its label is {str(own('label'))!r}."
    k, positions = winner_of(model)["k"], np.array(own("neighbor"))
    positions = positions[:k][positions[:k] >= 0]
    kind = "similarity" if model["higher_is_closer"] else "distance"
    given = {kind: own("score")[: len(positions)]}
    words = in_words(near_far(np.array([row])), [0] * len(positions), range(len(positions)))
    given |= words
    table = table_of(model, ["sample", "label", "target", *given], given, sample=positions)
    return {
        "title": title,
        "text": f"For row {own('sample')}, the model says {said} Its nearest rows:",
        "neighbors": table.rename(columns={"sample": "row"}),
        "has_columns": bool(words),
    }


def _of_search(model: xr.Dataset, candidates: pd.DataFrame) -> dict[str, Any]:
    winner, pairing, scoring = winner_of(model), models.PAIRING, SCORES[parameter(model, "score")]
    chosen, best = (winner["transform"], winner["measure"]), candidates.drop_duplicates(pairing)
    own = candidates[(candidates[pairing] == list(chosen)).all(axis="columns")]
    by_k = own.pivot(index="k", columns="vote", values=scoring.variable)
    mark = winner["k"], by_k[winner["vote"]][winner["k"]]
    # Each transform and measure in the order tried, and then those that were left out.
    tried = pd.DataFrame({name: plain(model[name].values) for name in pairing}).drop_duplicates()
    tried = tried.merge(best, on=pairing)
    dropped, scores = tried["scored_rows"] < tried["scored_rows"].max(), tried[scoring.variable]
    cells = list(zip(tried["transform"], tried["measure"], scores, dropped, strict=True))
    for title in model.attrs.get("left_out", {}):
        measure, _, transform = title.partition(" after ")
        cells.append((transform or "none", measure, np.nan, False))
    grid, curves = pd.DataFrame(cells, columns=[*pairing, "score", "dropped"]), dict(by_k.items())
    return {
        "grid": figures.grid_figure(grid, chosen, scoring),
        "by_k": figures.by_k_figure(curves, mark, scoring.is_share) if len(by_k) > 1 else None,
        "leaders": best.head(models.LEADERS_SHOWN),
        "scoring": scoring,
        "most_columns": _COLUMNS,
        "halved": dropped.any(),
        "step_rows": int(model.get("step_rows", 0)),
    }
