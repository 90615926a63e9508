"""Command-line flags, made from the fields of the option models."""

from typing import Annotated, Any, get_origin

import typer
from rich.markup import escape

from bregdask._interface import Options, Planning, Reading, Running

RUN_PANEL = "Running"


def parameters(model: type[Options]) -> dict[str, tuple[Any, Any]]:
    """Each field's annotation and default for Typer: the job's own, then reading, then running."""
    order = [None, "Reading sources", RUN_PANEL]
    names = sorted(model.model_fields, key=lambda name: order.index(_panel(name)))
    return {name: _parameter(model, name) for name in names}


def _panel(name: str) -> str | None:
    if name in Reading.model_fields:
        return "Reading sources"
    running = name in Running.model_fields | Planning.model_fields
    return RUN_PANEL if running and name != "out" else None


def _parameter(model: type[Options], name: str) -> tuple[Any, Any]:
    field, traits, spelling = model.model_fields[name], model.traits(name), model.flag(name)
    kind: Any = field.annotation
    help = escape(field.description or "")
    if traits.positional:
        if field.is_required():
            return Annotated[kind, typer.Argument(metavar=spelling, help=help)], ...
        return Annotated[kind | None, typer.Argument(metavar=f"[{spelling}]", help=help)], None
    default = ... if field.is_required() else field.default
    if traits.commas or get_origin(kind) is list:
        kind, default = list[str] | None, None
    if kind == bool | None or default is True or traits.negated:
        spelling += f"/--no-{spelling[2:]}"
    metavar = "" if kind in (bool, bool | None) else traits.metavar
    option = typer.Option(spelling, help=help, metavar=metavar, rich_help_panel=_panel(name))
    return Annotated[kind, option], default
