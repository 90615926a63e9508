"""The summary of the pairs that reach a threshold."""

import pandas as pd
import xarray as xr

from bregdask._results.kept import table_of
from bregdask._results.lookup import parameter, take
from bregdask._results.summaries.summary import PREVIEW_ROWS, Summary, scored_by
from bregdask._results.wording import count


def of_pairs(result: xr.Dataset) -> Summary:
    return Summary(
        f"{count(result.sizes['pair'], 'pair')} at least as close as "
        f"{parameter(result, 'threshold')} {scored_by(result)}, among "
        f"{count(result.sizes['sample'], 'sample')}.",
    ).with_table("closest_pairs", outermost(result, PREVIEW_ROWS, closest=True))


def outermost(result: xr.Dataset, most: int, *, closest: bool) -> pd.DataFrame:
    """The closest pairs, or else the farthest."""
    score = result["score"].values
    order = pd.Series(-score if bool(result["higher_is_closer"]) == closest else score)
    chosen = order.nsmallest(most).index.to_numpy()
    left, right = take(result["left"], chosen), take(result["right"], chosen)
    names, given = ["sample", "other", "score"], {"score": score[chosen]}
    return table_of(result, names, given, sample=left, other=right)
