"""Prints what users' scripts and stored deployments depend on, as JSON with a line for each entry.

Its output at each release is kept in `released.json`.
"""

import inspect
import json
import pkgutil
from importlib.metadata import entry_points

import typer

import bregdask
import bregdask.sklearn
import bregdask_flows
from bregdask_flows._cli import application
from bregdask_flows._prefect.jobs_file import COMMANDS, _keys


def commands(name, command):
    for each in command.params:
        spellings = "/".join([*each.opts, *each.secondary_opts])
        default = "required" if each.required else each.default
        yield f"{name} {spellings}", [str(default), each.multiple, each.nargs]
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", child)


def flows():
    for name in bregdask_flows.__all__:
        flow = pkgutil.resolve_name(f"bregdask_flows.{name}")
        yield f"flow {name}", [flow.name, f"{flow.fn.__module__}.{flow.fn.__name__}"]
        for key, schema in flow.parameters.properties.items():
            wording = ("position", "title", "description")
            yield f"flow {name} {key}", {k: v for k, v in schema.items() if k not in wording}


def functions():
    for module in (bregdask, bregdask.sklearn):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", True
            if not name.endswith("Error"):
                parameters = inspect.signature(getattr(module, name)).parameters.values()
                for at, each in enumerate(parameters):
                    place = each.kind.name if each.kind >= each.KEYWORD_ONLY else at
                    yield f"{module.__name__}.{name} {each.name}", [place, repr(each.default)]


def surface():
    (script,) = entry_points(group="console_scripts", name="bregdask")
    yield f"script {script.value}", callable(script.load())
    yield from commands("bregdask", typer.main.get_command(application()))
    yield from flows()
    yield from functions()
    for name, command in COMMANDS.items():
        yield from ((f"jobs file {name} {key}", True) for key in dict.fromkeys(_keys(command)))


if __name__ == "__main__":
    lines = sorted(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in surface())
    print("{\n" + ",\n".join(lines) + "\n}")
