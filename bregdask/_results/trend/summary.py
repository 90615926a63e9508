"""A trend as the terminal shows it: a table for each folder and kind of result."""

import pandas as pd

from bregdask._results.scores import OTHERS
from bregdask._results.summaries.summary import Section, Summary
from bregdask._results.trend.table import SHARE, folder_of, is_record
from bregdask._results.wording import count, interval
from bregdask._store.series import DATED

CLASSES_SHOWN, FAILURES_SHOWN = 4, 5


def of_trend(frame: pd.DataFrame) -> Summary:
    results = sum(not is_record(path) for path in frame["path"].unique())
    summary = Summary(f"{count(results, 'finished result')}.")
    for (folder, kind), rows in frame.groupby([frame["path"].map(folder_of), "kind"]):
        summary.sections.append(Section(f"{folder} ({kind})", _for_reading(rows)))
    if marked := frame["path"][frame["changed"] != ""].nunique():
        summary.verdict = f"{count(marked, 'result')} changed beyond chance from the one before."
    elif results > len(summary.sections):
        summary.verdict = "No change is beyond chance."
    if "failed" in frame:
        failed = frame.dropna(subset="failed").drop_duplicates("path")
        summary.headline += f" {count(len(failed), 'run')} failed."
        summary.warnings += [
            f"The run of {date:%Y-%m-%d %H:%M} failed. {reason}"
            for date, reason in failed[["date", "failed"]].tail(FAILURES_SHOWN).values
        ]
    return summary


def commonest_classes(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    """The shares of the classes that were predicted most, by class."""
    shares = rows[[name for name in rows if str(name).startswith(SHARE)]]
    means = shares.mean().sort_values(ascending=False, kind="stable")
    return shares[means[means > 0].index[:most]].rename(columns=lambda n: n.removeprefix(SHARE))


def _for_reading(rows: pd.DataFrame) -> pd.DataFrame:
    table = rows[["date", "rows", "classes", "measure", "accuracy"]].copy()
    names = rows["path"].str.rpartition("/")[2].mask(rows["path"].map(is_record))
    if not all(map(DATED.fullmatch, names.dropna())):  # A job's names only repeat the dates.
        table.insert(0, "result", names)
    ends = rows[["accuracy_low", "accuracy_high"]].values
    table["95% interval"] = [None if pd.isna(low) else interval(low, high) for low, high in ends]
    table = table.join(rows.filter([each.variable for each in OTHERS]))
    if (rows["kind"] == "predictions").all():
        means = rows.filter(["confidence", "predicted", "width", "novelty"])
        table = table.drop(columns="measure").join(means)
        table["class shares"] = [
            ", ".join(f"{name} {share:.0%}" for name, share in shares.dropna().items()) or None
            for _, shares in commonest_classes(rows, CLASSES_SHOWN).iterrows()
        ]
        if "drift" in rows:
            table["drift"] = rows["drifted"].replace("", "yes").where(rows["drift"].eq(True))
    else:
        table["accuracy_change"] = rows["accuracy_change"]
    table["beyond chance"] = rows["changed"]
    if "failed" in rows:
        table["run"] = rows["failed"].mask(rows["failed"].notna(), "failed")
    return table.dropna(axis="columns", how="all")
