"""What the report of a search for neighbours holds."""

from typing import Any

import numpy as np
import xarray as xr

from bregdask._results.kept import table_of
from bregdask._results.lookup import take
from bregdask._results.report import figures
from bregdask._results.summaries.summary import Summary, scored_by
from bregdask._results.wording import count, percent

_JUDGED_ROWS = 2**20
_SHOWN, _EXAMPLES, _RANKS = 10, 4, 5
_COLUMNS = ("sample", "label", "rank", "neighbor", "neighbor_label", "score")


def of_neighbors(result: xr.Dataset) -> dict[str, Any]:
    """Of very many samples, the first stand for all."""
    first = result.isel(sample=slice(_JUDGED_ROWS))
    nearest, scores = (first[name].isel(rank=0).values for name in ("neighbor", "score"))
    samples, found = result.sizes["sample"], np.flatnonzero(nearest >= 0)
    summary = Summary(
        f"{count(result.sizes['rank'], 'nearest neighbour')} for each of "
        f"{count(samples, 'sample')}, among {count(result.sizes['gallery'], 'row')}, "
        f"{scored_by(result)}.",
    )
    if samples > _JUDGED_ROWS:
        summary.notes.append(f"This page goes by the first {_JUDGED_ROWS:,} samples.")
    summary.verdict = f"The nearest row typically scores {np.median(scores[found]):.4g}."
    if "label" in result and "gallery_label" in result:
        alike = take(first["label"], found) == take(result["gallery_label"], nearest[found])
        summary.verdict = (
            f"For {percent(alike.mean())} of samples, the nearest row has their label."
        )

    def table(rows: np.ndarray, ranks: int) -> Any:
        positions = take(result["neighbor"].isel(rank=slice(ranks)), rows)
        which, rank = np.nonzero(positions >= 0)
        given = {"score": take(result["score"].isel(rank=slice(ranks)), rows)[which, rank]}
        given |= {"rank": rank + 1} if ranks > 1 else {}
        return table_of(
            result, _COLUMNS, given, sample=rows[which], neighbor=positions[which, rank]
        )

    sense = -1 if result["higher_is_closer"].values else 1
    ranked = found[np.argsort(sense * scores[found], kind="stable")]
    return {
        "summary": summary,
        "spread": figures.histogram_figure(scores[found], f"Score {scored_by(result)}", "Samples"),
        "tables": {
            "The neighbours of the first samples": table(found[:_EXAMPLES], _RANKS),
            "The samples that are closest to another row": table(ranked[:_SHOWN], 1),
            "The samples that are farthest from any": table(ranked[::-1][:_SHOWN], 1),
        },
    }
