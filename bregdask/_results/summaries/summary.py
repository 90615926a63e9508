"""What a store holds, as sentences and small tables, for the terminal and the report alike."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pandas as pd
import xarray as xr

from bregdask._results.lookup import measure_names, plain
from bregdask._results.wording import count, series
from bregdask._store.schema import RECALL

PREVIEW_ROWS = 10


_GUESSED = " Each gets the answer that is best without any: the largest class, or the mean."
_WITHOUT_NEIGHBOURS = {
    "evaluate": " Each counts as wrong.",
    "model": _GUESSED,
    "predictions": _GUESSED,
}


class Section(NamedTuple):
    """A table as the terminal shows it."""

    title: str
    table: pd.DataFrame
    detail: bool = False  # whether only `show` prints it


@dataclass
class Summary:
    """`tables` holds plain values for JSON and CSV, and its first entry is the main one."""

    headline: str
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    verdict: str | None = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def with_table(self, name: str, table: pd.DataFrame, *, detail: bool = False) -> Self:
        """Add a table that the terminal shows as it is."""
        self.tables[name] = table
        self.sections.append(Section(name.replace("_", " ").capitalize(), table, detail))
        return self

    def with_omissions(self, dataset: xr.Dataset) -> Self:
        """Add the measures, rows and neighbours that the run left out, and its warnings."""
        if "search_recall" in dataset:
            found, low, high = (f"{float(dataset[name]):.1%}" for name in RECALL)
            sought = "close pairs" if dataset.attrs["kind"] == "duplicates" else "neighbours"
            self.notes.append(
                "Every search was exact, since no quicker one was sure to reach the recall."
                if dataset["search_recall_low"] == 1
                else f"The search found {found} of the true {sought} of random rows (95% "
                f"interval: {low} to {high})."
            )
        if alone := without_neighbours(dataset):
            fate = _WITHOUT_NEIGHBOURS.get(dataset.attrs["kind"], "")
            flags = " and ".join(f"--{name}" for name in ("same", "time") if name in dataset)
            self.notes.append(
                f"Under {flags}, no neighbour is left for {count(alone, 'row')}.{fate}"
            )
        self.warnings += dataset.attrs.get("warnings", [])
        left_out = dataset.attrs.get("left_out", {})
        for reason in dict.fromkeys(left_out.values()):
            names = series([name for name in left_out if left_out[name] == reason])
            self.notes.append(f"Left out {names}: {reason}.")
        if skipped := dataset.sizes.get("skipped"):
            first = dataset.isel(skipped=slice(PREVIEW_ROWS))
            rows = {
                key: plain(first[f"skipped_{key}"].values) for key in ("source", "row", "reason")
            }
            self.with_table("skipped", pd.DataFrame(rows)).notes.append(
                f"Skipped {count(skipped, 'invalid row')}; the skipped_* variables list each one."
            )
        return self


def without_neighbours(dataset: xr.Dataset) -> int:
    """The samples that filters leave with none. A model's earliest rows are meant to have none."""
    past = dataset.attrs["kind"] == "model" and "time" in dataset
    if "neighbor" not in dataset or past or not {"same", "time"} & set(dataset.variables):
        return 0
    first = dataset["neighbor"].isel(rank=0, measure=0, missing_dims="ignore")
    return int((first.values < 0).sum())


def of_variables(dataset: xr.Dataset, headline: str) -> Summary:
    """A summary whose table lists the store's variables."""
    rows = [
        (name, ", ".join(f"{d}: {n:,}" for d, n in v.sizes.items()), v.attrs.get("long_name"))
        for name, v in sorted(dataset.variables.items(), key=lambda item: str(item[0]))
    ]
    table = pd.DataFrame(rows, columns=["variable", "shape", "meaning"])
    return Summary(headline).with_table("variables", table, detail=True)


def scored_by(dataset: xr.Dataset) -> str:
    sense = "higher" if dataset["higher_is_closer"].values else "lower"
    return f"under {measure_names(dataset)[0]} ({sense} is closer)"


def provenance(dataset: xr.Dataset) -> dict[str, Any]:
    """How a store was made: its attributes, less those that are for the program alone."""
    hidden = ("software", "finished", "basis", "checksums", "warnings")
    return {name: value for name, value in dataset.attrs.items() if name not in hidden}
