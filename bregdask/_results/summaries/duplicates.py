"""The summary of a search for duplicates: how many, the largest groups, and a threshold's reach."""

import decimal

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.kept import table_of
from bregdask._results.lookup import measure_names, parameter, take
from bregdask._results.summaries.summary import PREVIEW_ROWS, Section, Summary, scored_by
from bregdask._results.wording import classifier, count, percent

SHARES = (0.001, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 1)
LABELS_SHOWN = 4


def of_duplicates(result: xr.Dataset) -> Summary:
    rows, against = result.sizes["sample"], "gallery" in result.dims
    repeats = int((result["duplicate_of"].values >= 0).sum())
    exact, threshold = int(result["exact_copy"].values.sum()), parameter(result, "threshold")
    rule = classifier(scored_by(result), parameter(result, "transform"), None)
    sought = "exact copies" if threshold is None else f"copies as close as {threshold} {rule}"
    other = f", in a set of {count(result.sizes['gallery'], 'row')}" if against else ""
    one = repeats == 1
    repeated = f"{'is' if one else 'are'} also in the other set"
    repeated = repeated if against else f"{'repeats' if one else 'repeat'} an earlier row"
    summary = Summary(
        f"{count(rows, 'row')} searched for {sought}{other}.",
        verdict=f"{count(repeats, 'row')} ({percent(repeats / rows)}) {repeated}"
        + (f", {exact:,} of them exactly" if threshold is not None and repeats else "")
        + f". That leaves {rows - repeats:,}.",
    )
    totals = {
        "rows": rows,
        "kept_rows": rows - repeats,
        "duplicates": repeats,
        "exact_copies": exact,
    }
    conflicts = 0
    if against:
        if "label_conflict" in result and (conflicts := int(result["label_conflict"].values.sum())):
            summary.warnings.append(f"The other set has another label for {conflicts:,} of them.")
    else:
        groups = groups_of(result)
        totals["groups"] = len(groups)
        if len(groups):
            title = f"The largest of {count(len(groups), 'group')}"
            summary.sections.append(Section(title, described(result, groups.head(PREVIEW_ROWS))))
        if conflicts := int(groups["conflict"].sum()):
            summary.warnings.append(f"The labels disagree within {count(conflicts, 'group')}.")
            worst = described(result, groups[groups["conflict"]].head(PREVIEW_ROWS))
            summary.sections.append(Section("Groups whose labels disagree", worst, detail=True))
    totals |= {"label_conflicts": conflicts} if "label_conflict" in result else {}
    summary.tables["totals"] = pd.DataFrame([totals])
    if "nearest_score" in result:
        spread = _spread(result["nearest_score"].values, bool(result["higher_is_closer"]))
        summary.tables["nearest"] = spread
        title = (
            f"How close the nearest row is under {measure_names(result)[0]}, exact copies aside, "
            f"going by {count(result.sizes['probe'], 'row')}"
        )
        summary.sections.append(Section(title, spread))
    return summary


def groups_of(result: xr.Dataset) -> pd.DataFrame:
    """The groups of several rows, the largest first, by the position of their first row."""
    group = result["duplicate_group"].values
    sizes = np.bincount(group)
    first = np.flatnonzero(sizes > 1)
    first = first[np.argsort(-sizes[first], kind="stable")]
    kept = np.bincount(group[result["duplicate_of"].values < 0])
    conflict = result["label_conflict"].values[first] if "label_conflict" in result else False
    return pd.DataFrame(
        {"rows": sizes[first], "kept_rows": kept[first], "conflict": conflict}, first
    )


def described(result: xr.Dataset, groups: pd.DataFrame) -> pd.DataFrame:
    """Some of `groups_of` for reading, each named by its first sample."""
    first = groups.index.to_numpy()
    given = {name: groups[name].to_numpy() for name in ("rows", "kept_rows")}
    if "label" in result:
        group = result["duplicate_group"].values
        members = np.flatnonzero(np.isin(group, first))
        labels = pd.Series(take(result["label"], members)).groupby(group[members])
        given["labels"] = np.array([_counted(labels.get_group(each)) for each in first], object)
    return table_of(result, ["group", *given], given, group=first)


def _counted(labels: pd.Series) -> str:
    counts = labels.value_counts()
    if len(counts) == 1:
        return str(counts.index[0])
    named = [f"{label} ({number:,})" for label, number in counts.head(LABELS_SHOWN).items()]
    return ", ".join(named + ["..."] * (len(counts) > LABELS_SHOWN))


def _spread(closest_first: np.ndarray, higher_is_closer: bool) -> pd.DataFrame:
    """Thresholds to try, and the share of the rows that each would find a close row for."""
    rows = np.ceil(np.round(np.array(SHARES) * len(closest_first), 6)).astype(int)
    # Rounded away from the closest, so that a threshold reaches its rows as it is printed.
    digits = decimal.Context(6, decimal.ROUND_FLOOR if higher_is_closer else decimal.ROUND_CEILING)
    rounded = [float(digits.create_decimal(str(score))) for score in closest_first[rows - 1]]
    thresholds, sense = pd.unique(np.array(rounded)), -1 if higher_is_closer else 1
    reached = np.searchsorted(sense * closest_first, sense * thresholds, "right")
    return pd.DataFrame({"threshold": thresholds, "share_of_rows": reached / len(closest_first)})


def repeats_of(result: xr.Dataset, most: int) -> pd.DataFrame:
    """Rows with the row that each repeats. The farthest come first, to judge a threshold by."""
    original, score = result["duplicate_of"].values, result["score"].values
    rows = np.flatnonzero(original >= 0)
    closeness = score[rows] if result["higher_is_closer"].values else -score[rows]
    rows = rows[np.argsort(closeness, kind="stable")[:most]]
    names = ["sample", "label", "duplicate_of", "duplicate_of_label", "score"]
    return table_of(result, names, {}, sample=rows, duplicate_of=original[rows])
