"""How the results in a folder have changed over time."""

from os import fspath

import pandas as pd

from bregdask._errors import InputError, option
from bregdask._results.trend.table import is_record, trend_table
from bregdask._store.store import Location


def trend(folder: Location, *, out: Location | None = None) -> pd.DataFrame:
    """The finished results under a folder in order of creation, each set against the one before.

    A result is compared with the previous one of its kind in its own folder.

    Parameters
    ----------
    folder
        The path or fsspec URL of a folder of results, such as a scheduled job's.
    out
        A file to draw the trend in, whose name ends in ``.png``.

    Returns
    -------
    A frame with a row for each result, or for each measure of an evaluation: `path`, `kind`,
    `date`, `rows`, `classes`, `measure`, `accuracy` with `accuracy_low` and `accuracy_high`,
    `accuracy_change` and its `p_value`. A model's accuracy is its estimate. Predictions add their
    `model`, their mean `confidence` and `novelty`, and a column ``share_CLASS`` for each class.
    Other scores have the columns `log_loss`, `r2` and `mae`, with their intervals for a model.
    Predicted numbers add their mean as `predicted`, and their intervals' mean `width`.
    `changed` names whatever has changed beyond chance, at the 1% level. Predictions add `drift`,
    and in `drifted` up to three columns that did. If any scheduled run failed, `failed` has its
    reason, and one that stored no result has a row too.

    Examples
    --------
    >>> monday = bd.evaluate(digits, "cosine", out="results/monday.zarr")
    >>> shuffled = digits.assign(label=("sample", digits["label"].values[::-1]))
    >>> tuesday = bd.evaluate(shuffled, "cosine", out="results/tuesday.zarr")
    >>> bd.trend("results", out="trend.png")["changed"].tolist()
    ['', 'accuracy']
    """
    if out is not None and not fspath(out).lower().endswith(".png"):
        raise InputError(
            f"{option('out', fspath(out))} is the plot. Give a name that ends in .png."
        )
    frame = trend_table(folder)
    if out is not None:
        from bregdask._results.trend.plot import write_plot

        if all(map(is_record, frame["path"])):
            raise InputError(f"There is no finished result under {folder} to plot.")
        write_plot(frame, fspath(out))
    return frame
