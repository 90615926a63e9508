"""Command-line flags, made from the fields of the option models."""

import csv
from typing import Annotated, Any, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from rich.markup import escape

from bregdask._options import Planning, Reading, Running

ARGUMENTS = {"sources": "SOURCE", "folder": "FOLDER"}
SPELLINGS = {"k": "-k", "measures": "--measure"}
COMMA_LISTS = {"classes", "measures", "taps"}
METAVARS = {
    "COLUMN": ["label", "id", "group", "drop"],
    "FILE": ["labels", "groups", "test_labels"],
    "SOURCE": ["against", "queries", "test"],
    "STORE": ["out", "previous"],
    "NAME": ["measure", "measures", "cost"],
    "A,B": ["classes", "taps"],
    "ADDRESS": ["scheduler"],
}
RUN_PANEL = "Running"


def flag(name: str) -> str:
    """A field's name as it is typed on the command line."""
    return ARGUMENTS.get(name) or SPELLINGS.get(name) or f"--{name.replace('_', '-')}"


def parameters(model: type[BaseModel]) -> dict[str, tuple[Any, Any]]:
    """Each field's annotation and default for Typer: the job's own, then reading, then running."""
    order = [None, "Reading sources", RUN_PANEL]
    names = sorted(model.model_fields, key=lambda name: order.index(_panel(name)))
    return {name: _parameter(name, model.model_fields[name]) for name in names}


def parse(values: dict[str, Any]) -> dict[str, Any]:
    """The fields that Typer's values stand for. In a list, a quoted item may hold a comma."""
    given = {name: value for name, value in values.items() if value is not None}
    for name in COMMA_LISTS & given.keys():
        rows = csv.reader(given[name], skipinitialspace=True)
        given[name] = [item for row in rows for item in row]
    return given


def _panel(name: str) -> str | None:
    if name in Reading.model_fields:
        return "Reading sources"
    running = name in Running.model_fields | Planning.model_fields
    return RUN_PANEL if running and name != "out" else None


def _parameter(name: str, field: FieldInfo) -> tuple[Any, Any]:
    kind: Any = field.annotation
    help = escape(field.description or "")
    if name in ARGUMENTS:
        return Annotated[kind, typer.Argument(metavar=flag(name), help=help)], ...
    default = ... if field.is_required() else field.default
    if name in COMMA_LISTS or get_origin(kind) is list:
        kind, default = list[str] | None, None
    spelling = flag(name)
    if kind == bool | None or default is True:
        spelling += f"/--no-{spelling[2:]}"
    option = typer.Option(
        spelling,
        help=help,
        metavar=next((word for word, names in METAVARS.items() if name in names), None),
        rich_help_panel=_panel(name),
    )
    return Annotated[kind, option], default
