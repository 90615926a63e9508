"""An evaluation as one HTML page. Its size does not grow with the samples or the classes."""

from os import fspath
from typing import Any

import fsspec
import jinja2
import numpy as np
import pandas as pd
import xarray as xr

from bregdask._analysis.lookup import Result, locate, opened
from bregdask._analysis.queries import errors
from bregdask._analysis.ranking import OTHER_STATISTICS, of_evaluation, ranking_for_reading
from bregdask._analysis.report import figures
from bregdask._analysis.summary import provenance
from bregdask._analysis.wording import as_text, printable
from bregdask._errors import InputError, either
from bregdask._io.store import Location

CURVES = 5
MATRICES = 4
CLASSES = 12
SUSPECTS = 20
LIST_ITEMS = 20


def write_report(result: Result, out: Location) -> int:
    """Write the page and return its size in bytes."""
    if not fspath(out).lower().endswith((".html", ".htm")):
        raise InputError(f"{either('path', '--out')} is {out}. Give a name that ends in .html.")
    page = render(opened(result, "evaluate")).encode()
    try:
        with fsspec.open(fspath(out), "wb") as file:
            file.write(page)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error}. Choose another path.") from error
    return len(page)


def render(dataset: xr.Dataset) -> str:
    summary = of_evaluation(dataset).with_omissions(dataset)
    ranking = summary.tables["measures"]
    leaders = ranking["measure"].tolist()
    wrong = errors(dataset)
    shown = _confused_classes(dataset, wrong)
    names = dataset["true_class"].values[shown].tolist()
    matrices = dataset["confusion"].isel(
        measure=locate(dataset["measure"], leaders[:MATRICES]),
        true_class=shown,
        predicted_class=shown,
    )
    with figures.house_style():
        images = {
            "ranking": figures.ranking_figure(ranking),
            "by_k": figures.by_k_figure(summary.tables["by_k"], leaders[:CURVES])
            if dataset.sizes["rank"] > 1
            else None,
            "confusion": dict(
                zip(leaders, figures.confusion_figures(matrices.values, names), strict=False)
            ),
        }
    tables = {
        "ranking": ranking_for_reading(ranking, dataset.sizes["sample"]),
        "others": ranking[["measure", *OTHER_STATISTICS]],
        "classes": summary.tables["classes"].drop(columns="measure").head(CLASSES),
        "suspects": wrong.drop(columns="measure").head(SUSPECTS),
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    return environment.get_template("page.html.jinja").render(
        summary=summary,
        images=images,
        tables={name: as_text(table) for name, table in tables.items()},
        best=leaders[0],
        sizes=dataset.sizes,
        classes_shown=len(shown),
        curves=CURVES,
        errors=len(wrong),
        record=_record(dataset),
    )


def _confused_classes(dataset: xr.Dataset, wrong: pd.DataFrame) -> np.ndarray:
    """Positions of every class or, among many, of those in the commonest mistakes."""
    every = np.arange(dataset.sizes["true_class"])
    mistakes = wrong.value_counts(["label", "predicted"]).index[: CLASSES**2]
    involved = locate(dataset["true_class"], [name for pair in mistakes for name in pair])
    return np.sort(pd.unique(np.append(involved[involved >= 0], every))[:CLASSES])


def _record(dataset: xr.Dataset) -> dict[str, dict[str, str]]:
    """How the result was made, by heading."""
    attributes = provenance(dataset)
    sections = {
        "Parameters": attributes.get("parameters", {}),
        "Run": {name: value for name, value in attributes.items() if not isinstance(value, dict)},
        "Versions": attributes.get("versions", {}),
        "Seconds": attributes.get("timings", {}),
    }
    return {
        heading: {name: text for name, value in entries.items() if (text := _entry(value))}
        for heading, entries in sections.items()
        if entries
    }


def _entry(value: Any) -> str:
    if isinstance(value, list):
        more = f", and {len(value) - LIST_ITEMS:,} more" if len(value) > LIST_ITEMS else ""
        return ", ".join(map(printable, value[:LIST_ITEMS])) + more
    return "" if value is None else printable(value)
