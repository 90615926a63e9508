"""What an evaluation shows, and what should make its reader wary, in sentences."""

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.wording import count, percent, series

SIGNIFICANCE = 0.05
# A tie range this wide, and wider than the interval, makes an accuracy meaningless.
WIDE_TIE_RANGE = 0.05
# Among fewer rows than this, most neighbours can be adjacent by chance.
SEQUENCE_ROWS = 20


def verdict(ranking: pd.DataFrame, samples: int) -> str:
    """Which measure is best, if the samples can tell."""
    best, others = ranking.iloc[0], ranking.iloc[1:]
    name, accuracy = best["measure"], percent(best["accuracy"])
    if others.empty:
        return f"{name} classifies {best['correct']:,} of {count(samples, 'sample')} correctly."
    rivals = others["measure"][others["p_holm"] >= SIGNIFICANCE].tolist()
    if not rivals:
        return f"{name} is the best measure, with {accuracy}: it clearly beats every other."
    if len(rivals) == 1:
        return f"No clear winner: {name} and {rivals[0]} cannot be told apart."
    named = series(rivals) if len(rivals) <= 3 else f"{len(rivals)} other measures"
    return f"No clear winner: {named} cannot be told apart from {name} ({accuracy})."


def finding(ranking: pd.DataFrame, baseline: float) -> str:
    """How well the labels can be told from the features at all."""
    best = ranking.iloc[0]
    return (
        f"{best['measure']} classifies {percent(best['accuracy'])} of the samples correctly, where "
        f"always answering the commonest class gives {percent(baseline)}."
    )


def cautions(dataset: xr.Dataset, ranking: pd.DataFrame) -> list[str]:
    """Reasons not to take the ranking at face value."""
    found = _tie_cautions(ranking, dataset.sizes["sample"], dataset.sizes["rank"])
    baseline = float(dataset["baseline"])
    if ranking["accuracy_low"].iloc[0] <= baseline:
        found.append(
            f"No measure clearly beats always answering the commonest class ({percent(baseline)})."
        )
    if _looks_like_a_sequence(dataset):
        found.append(
            f"For up to {dataset['adjacent_share'].values.max():.0%} of samples the nearest "
            "neighbour is an adjacent row, as with video frames, so near copies may flatter these "
            "accuracies. Keep related rows apart with --group, --groups or --group-by-file."
        )
    return found


def _tie_cautions(ranking: pd.DataFrame, samples: int, k: int) -> list[str]:
    """Ties matter where they move an accuracy far, or past another one."""
    worst, best = ranking["accuracy_worst"].to_numpy(), ranking["accuracy_best"].to_numpy()
    interval = (ranking["accuracy_high"] - ranking["accuracy_low"]).to_numpy()
    wide = best - worst > np.maximum(interval, WIDE_TIE_RANGE)
    overlap = (worst[:, None] <= best) & (best[:, None] >= worst)
    moves = (best > worst) & (overlap.sum(axis=1) > 1)
    ranges = [
        f"{low * samples:,.0f} to {high * samples:,.0f}"
        for low, high in zip(worst[wide], best[wide], strict=True)
    ]
    found, decided = [], ranking["measure"][wide].tolist()
    if len(decided) == 1:
        found.append(
            f"{decided[0]} is decided by ties: its 1-NN count is anywhere from {ranges[0]} of "
            f"{samples:,}, depending on the tie rule."
        )
    elif decided:
        each = series([f"{name} ({span})" for name, span in zip(decided, ranges, strict=True)])
        found.append(
            f"These are decided by ties, so their 1-NN count of {samples:,} depends on the tie "
            f"rule: {each}."
        )
    if k == 1 and moves.any():  # The ranges are those of 1-NN.
        names = series(ranking["measure"][moves].tolist())
        found.append(f"The tie rule decides the ranking: another could move {names}.")
    return found


def _looks_like_a_sequence(dataset: xr.Dataset) -> bool:
    return (
        "adjacent_share" in dataset
        and "group" not in dataset
        and dataset.sizes["sample"] >= SEQUENCE_ROWS
        and not dataset["sorted_by_class"].values
        and dataset["adjacent_share"].values.max() > 0.5
    )
