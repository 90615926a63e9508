"""Writes the generated pages of docs/reference. Run it after changing what they are made from.

python.md comes from the docstrings of the public names, commands.md from the Typer application,
and variables.md from the declarations of the stored variables.
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import typer
from rich.text import Text

import bregdask
import bregdask.sklearn
from bregdask._store.schema import KINDS  # Importing the commands below registers every kind.
from bregdask_flows._cli import application

FOLDER = Path(__file__).with_name("reference")
NOTICE = "<!-- Made by `python docs/make_reference.py`. Edit the source, not this page. -->"
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (bregdask, bregdask.sklearn)
    for name in sorted(module.__all__, key=str.casefold)
}
PYTHON = """\
Functions that compute use the current Dask client if there is one, and threads otherwise. A call
that takes more than two seconds shows its progress in a terminal or a notebook. Importing or
calling bregdask patches no other library. See also the
[Prefect flows](../guide/schedules.md#call-a-flow) and the [stored variables](variables.md).

The examples start from these lines, and `python examples/digits.py` writes the table:

```pycon
>>> import bregdask as bd
>>> digits = bd.read_features("digits.csv", label="digit")
```"""
COMMANDS = """\
`bregdask COMMAND --help` prints the same text, and `bregdask --version` the version. Options that
many commands share are [at the end](#shared-options).

| Exit status | Meaning |
| --- | --- |
| 0 | The result is finished, or was up to date |
| 1 | A transient fault, such as a lost cluster or a full disk. The same command resumes |
| 2 | Bad input. The message gives the remedy |
| 3 | The result is stored, but fails `--fail-below` or `--fail-on-drift` |
| 130 | Ctrl-C. The same command resumes |"""
VARIABLES = """\
Every variable that each kind of store may hold. A variable is present only where it applies.
[The store format](stores.md) has the attributes and the arrays of the transforms."""

Row = tuple[str, ...]


def table(header: Row, rows: Iterable[Row]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    return text.replace("|", r"\|")


def names(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def shared(owned: Mapping[str, Iterable[Row]], fewest: int) -> dict[Row, tuple[str, ...]]:
    """The rows that at least `fewest` owners have, each with its owners."""
    owners = defaultdict(list)
    for owner, rows in owned.items():
        for row in rows:
            owners[row].append(owner)
    return {row: tuple(each) for row, each in owners.items() if len(each) >= fewest}


def tables_by_owners(header: Row, rows: Mapping[Row, tuple[str, ...]]) -> Iterator[str]:
    for owners in dict.fromkeys(rows.values()):
        yield f"In {names(owners)}:"
        yield table(header, (row for row in rows if rows[row] == owners))


def sections(thing: Any) -> dict[str, str]:
    """The parts of a numpydoc docstring by heading. The opening text has the heading ""."""
    parts = re.split(r"^(\w+)\n-+\n", inspect.getdoc(thing) or "", flags=re.MULTILINE)
    return dict(zip(["", *parts[1::2]], map(str.strip, parts[::2]), strict=True))


def parameters(thing: Any) -> dict[str, str]:
    """The description of each documented parameter."""
    entries = re.findall(r"^(\S+)\n((?: +.*\n?)+)", sections(thing)["Parameters"], re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}


def signature(name: str, thing: Any) -> str:
    typed = inspect.signature(thing)
    bare = [each.replace(annotation=each.empty) for each in typed.parameters.values()]
    return f"{name}{inspect.Signature(bare)}"


def entry(name: str, thing: Any) -> str:
    parts = sections(thing)
    rows = [(f"`{key}`", text) for key, text in parameters(thing).items()]
    text = [parts[""], table(("Parameter", "Meaning"), rows)]
    if "Returns" in parts:
        text.append(f"**Returns.** {parts['Returns']}")
    blocks = [
        f"## {name.removeprefix('bregdask.')}",
        f"`{signature(name, thing)}`",
        *(block.replace("``", "`") for block in text),
        f"```pycon\n{parts['Examples']}\n```",
    ]
    return "\n\n".join(blocks)


def python_page() -> Iterator[str]:
    yield from ("# Python reference", NOTICE, PYTHON)
    short = {name.removeprefix("bregdask."): thing for name, thing in PUBLIC.items()}
    index = [
        (f"[`{name}`](#{name.replace('.', '').lower()})", sections(thing)[""].splitlines()[0])
        for name, thing in short.items()
    ]
    yield table(("Name", "Purpose"), index)
    yield from (entry(*item) for item in PUBLIC.items())


def subcommands(group: Any) -> dict[str, Any]:
    """Each command that can be run, by the words that name it."""
    found = {}
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            found |= {f"{name} {word}": inner for word, inner in subcommands(command).items()}
        else:
            found[name] = command
    return found


SUBCOMMANDS = subcommands(typer.main.get_command(application()))


def is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def option_row(command: Any, parameter: Any) -> Row:
    spelling, _ = parameter.get_help_record(typer.Context(command))
    if is_argument(parameter):
        spelling = (parameter.metavar or parameter.name.upper()) + "..." * (parameter.nargs == -1)
    spelling = re.sub(r"<(?:list\[)?(str|int|float)\b.*>", lambda m: m[1].upper(), spelling)
    meaning, _, default = Text.from_markup(parameter.help).plain.partition(" Default: ")
    if parameter.required:
        default = "required"
    elif parameter.default is False:
        default = "off"
    elif parameter.default is not None:
        default = f"`{parameter.default}`"
    return f"`{spelling}`", default.removesuffix("."), meaning


def commands_page() -> Iterator[str]:
    header = ("Option", "Default", "Meaning")
    rows = {
        name: {option_row(command, parameter): parameter for parameter in command.params}
        for name, command in SUBCOMMANDS.items()
    }
    optional = {name: [r for r, p in own.items() if not p.required] for name, own in rows.items()}
    common = shared(optional, fewest=5)
    options = {row: rows[users[0]][row] for row, users in common.items()}
    panels = {row: option.rich_help_panel or option.opts[0] for row, option in options.items()}
    purposes = {name: command.help.split("\n\n")[0] for name, command in SUBCOMMANDS.items()}

    yield from ("# Command reference", NOTICE, COMMANDS)
    index = [(f"[`{name}`](#{name.replace(' ', '-')})", text) for name, text in purposes.items()]
    yield table(("Command", "Purpose"), index)
    for name, command in SUBCOMMANDS.items():
        text, _, example = f"{command.help}\n{command.epilog or ''}".partition("Example: ")
        yield from (f"## {name}", text.strip(), f"```sh\n{example.strip()}\n```")
        ordered = sorted(rows[name], key=lambda row: not is_argument(rows[name][row]))
        yield table(header, (row for row in ordered if row not in common))
        if used := dict.fromkeys(panels[row] for row in ordered if row in common):
            links = (f"[{panel}](#{panel.lower().replace(' ', '-')})" for panel in used)
            yield f"Shared options: {', '.join(links)}."
    yield "## Shared options"
    for panel in dict.fromkeys(panels.values()):
        yield f"### {panel}"
        yield from tables_by_owners(header, {r: common[r] for r in common if panels[r] == panel})


def variables_page() -> Iterator[str]:
    header = ("Variable", "Dimensions", "Meaning")
    rows = {
        kind: [(f"`{name}`", ", ".join(v.dims), v.meaning) for name, v in KINDS[kind].items()]
        for kind in sorted(KINDS)
    }
    common = shared(rows, fewest=3)
    yield from ("# Stored variables", NOTICE, VARIABLES, "## In several kinds")
    yield from tables_by_owners(header, common)
    for kind, own in rows.items():
        yield from (f"## {kind}", table(header, (row for row in own if row not in common)))


PAGES = {"python.md": python_page, "commands.md": commands_page, "variables.md": variables_page}


def page(name: str) -> str:
    return "\n\n".join(PAGES[name]()) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (FOLDER / name).write_text(page(name), encoding="utf-8")
