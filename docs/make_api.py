"""Writes api.md from the docstrings of the public names. Run it after changing one."""

import inspect
import re
from pathlib import Path
from typing import Any

import bregdask
import bregdask.sklearn

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (bregdask, bregdask.sklearn)
    for name in sorted(module.__all__, key=str.casefold)
}
INTRODUCTION = """\
# Python reference

<!-- Made from the docstrings by `python docs/make_api.py`. Edit those, not this page. -->

Functions that compute use the current Dask client if there is one, and threads otherwise. A call
that takes more than two seconds shows its progress in a terminal or a notebook. The flows are in
[Flows and schedules](schedules.md), and every stored variable is in [the store format](stores.md).

The examples start from these lines, and `python examples/digits.py` writes the table:

```pycon
>>> import bregdask as bd
>>> digits = bd.read_features("digits.csv", label="digit")
```
"""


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
    rows = [f"| `{key}` | {text} |" for key, text in parameters(thing).items()]
    text = [parts[""], "\n".join(["| Parameter | Meaning |", "| --- | --- |", *rows])]
    if "Returns" in parts:
        text.append(f"**Returns.** {parts['Returns']}")
    blocks = [
        f"## {name.removeprefix('bregdask.')}",
        f"`{signature(name, thing)}`",
        *(block.replace("``", "`") for block in text),
        f"```pycon\n{parts['Examples']}\n```",
    ]
    return "\n\n".join(blocks) + "\n"


def page() -> str:
    names = [name.removeprefix("bregdask.") for name in PUBLIC]
    index = [
        f"| [`{name}`](#{name.replace('.', '').lower()}) | {sections(thing)[''].splitlines()[0]} |"
        for name, thing in zip(names, PUBLIC.values(), strict=True)
    ]
    table = "\n".join(["| Name | Purpose |", "| --- | --- |", *index, ""])
    return "\n".join([INTRODUCTION, table, *(entry(*item) for item in PUBLIC.items())])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
