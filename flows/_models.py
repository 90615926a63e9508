"""The job behind each command, and how its options become parameters and messages."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from bregdask import _options as options
from bregdask._errors import InputError, suggest

Model = TypeVar("Model", bound=BaseModel)

JOBS: dict[str, type[options.Running]] = {
    "ingest": options.IngestJob,
    "textures": options.TexturesJob,
    "normals": options.NormalsJob,
    "pairwise": options.PairwiseJob,
    "knn": options.KnnJob,
    "evaluate": options.EvaluateJob,
    "diagnose": options.DiagnoseJob,
}


class ReproduceJob(options.Options):
    """Rerun an experiment of the paper on surface-normal measures."""

    experiment: Literal["gesture", "textures", "figures"] = Field(
        description="Table 1, Table 2, or Figures 1 to 3."
    )
    source: str | None = Field(None, description="The gesture CSV, or the folder of textures.")
    out: str = Field(description="The folder to write into.")


class Retrying(options.Options):
    """What a flow does about a passing fault, such as a lost scheduler. A retry resumes."""

    retries: int = Field(3, ge=0, le=50, description="Further attempts after a passing fault.")
    retry_delay: float = Field(60, ge=0, description="Seconds between attempts.")


class Dating(options.Options):
    """How a flow that runs again and again keeps its results."""

    dated: bool = Field(
        False,
        description="Write OUT/DATE.zarr, going on from the last result there. "
        "Do nothing if the data is unchanged.",
    )


def validate(
    model: type[Model], values: Mapping[str, Any], spell: Callable[[str], str] = str
) -> Model:
    """Build a model, or raise one `InputError` that spells each name as the user typed it."""
    refuse_unknown(values, model.model_fields)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    reason = fault["msg"].removeprefix("Value error, ").rstrip(".") + "."
    if not fault["loc"]:
        raise InputError(reason)
    name, value = str(fault["loc"][0]), repr(fault["input"])
    if fault["type"] == "missing":
        raise InputError(f"{spell(name)} is missing. {model.model_fields[name].description}")
    if fault["type"] == "value_error" or "://" in value:  # A URL may hold a password.
        raise InputError(f"{spell(name)}: {reason}")
    raise InputError(f"{spell(name)} cannot be {value}. {reason.replace('Input ', 'It ', 1)}")


def refuse_unknown(keys: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for key in keys:
        if key not in known:
            raise InputError(f"Unknown key {key!r}. {suggest(key, known)}")


def take(model: type[BaseModel], values: dict[str, Any]) -> dict[str, Any]:
    """Remove a model's fields from `values` and return them."""
    return {name: values.pop(name) for name in model.model_fields if name in values}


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
