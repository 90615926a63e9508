"""A first run that needs no data."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from bregdask import InputError

from .terminal import say


def demo(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder to write into.")] = Path(
        "bregdask-demo"
    ),
) -> None:
    """Tune, predict and explain on a small table of wines (Forina and others)."""
    try:
        out.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{out} cannot be made: {error.strerror}. Give another --out.") from None
    from sklearn.datasets import load_wine

    wines, cultivar = load_wine(return_X_y=True, as_frame=True)
    table = wines.assign(cultivar=cultivar.map("ABC".__getitem__))
    names = "wines.csv", "new-wines.csv", "model.zarr", "predictions.zarr", "model.html"
    known, new, model, predictions, page = (str(out / name) for name in names)
    table[table.index % 4 > 0].to_csv(known, index=False)
    table[table.index % 4 == 0].to_csv(new, index=False)
    for words in (
        ["tune", known, "--label", "cultivar", "--out", model],
        ["predict", model, new, "--out", predictions],
        ["neighbors", predictions, "0"],
        ["report", model, "--out", page],
    ):
        say(f"\n$ bregdask {shlex.join(words)}", "bold")
        if status := context.find_root().command.main(words, "bregdask", standalone_mode=False):
            raise typer.Exit(status)
