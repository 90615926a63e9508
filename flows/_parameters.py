"""The options that only flows have, and how options become a function's parameters."""

import csv
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from bregdask._interface import Options


class Retrying(Options):
    """What a flow does about a transient fault, such as a lost scheduler. A retry resumes."""

    retries: int = Field(3, ge=0, le=50, description="Further attempts after a transient fault.")
    retry_delay: float = Field(60, ge=0, description="Seconds between attempts.")


class Dating(Options):
    """How a flow that runs again and again keeps its results."""

    dated: bool = Field(
        False,
        description="Write OUT/DATE.zarr, going on from the last result there. "
        "Do nothing if the data is unchanged.",
    )
    keep_last: int | None = Field(
        None, ge=1, description="Delete all but this many finished results. Default: keep all."
    )
    pinned: list[str] = Field([], description="Paths of results that keep_last never deletes.")
    export: Literal["csv", "parquet"] | None = Field(
        None, description="Also write each result as OUT/DATE.csv and OUT/latest.csv, or .parquet."
    )

    @model_validator(mode="after")
    def _only_when_dated(self) -> Self:
        if not self.dated and (given := next((name for name, value in self if value), None)):
            raise ValueError(f"{given} is for a folder of dated results. Give dated=True")
        return self

    @staticmethod
    def of_command(name: str) -> "type[Dating]":
        return _DatingFiles if name == "predict" else Dating


class _DatingFiles(Dating):
    only_new: bool = Field(
        False, description="Handle only the files that are new or changed since an earlier run."
    )


def split_lists(model: type[Options], values: dict[str, Any]) -> dict[str, Any]:
    """The values that were given, with lists split at commas. A quoted item may hold a comma."""
    given = {name: value for name, value in values.items() if value is not None}
    for name in given:
        if model.traits(name).commas:
            rows = csv.reader(given[name], skipinitialspace=True)
            given[name] = [item for row in rows for item in row]
    return given


def sign(function: Callable[..., Any], parameters: Mapping[str, tuple[Any, Any]]) -> None:
    """Give a function of `**values` these annotations and defaults, for Typer or Prefect."""
    signature = inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=value)
            for name, (kind, value) in parameters.items()
        ]
    )
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__annotations__ = {name: kind for name, (kind, _) in parameters.items()}
