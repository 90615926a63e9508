"""Reading a jobs file into validated jobs, before anything is served."""

import logging
import os
import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args, get_origin

import fsspec
from pydantic import Field

from bregdask import InputError
from bregdask._interface import (
    COMMANDS,
    BadFileError,
    Command,
    Error,
    Options,
    refuse_unknown,
    suggest,
)

from .._parameters import Dating, Retrying, split_lists
from .schedule import Schedule

SHARED = ["root", "timezone", "scheduler", "retries", "retry_delay", "keep_last"]
NOT_SCHEDULED = ["out", "previous", "overwrite", "dry_run"]
BACKSLASHES = "Put a path with backslashes in 'single' quotes."
EXAMPLE = 'Start a job with a line such as [jobs.nightly], and then command = "evaluate".'

logger = logging.getLogger("bregdask")


class _Root(Options):
    root: str = Field(min_length=1, description="Give the folder or URL that results go under.")


@dataclass(frozen=True)
class Served:
    """A named job. Its `out` is the folder of its dated results."""

    name: str
    job: Command
    schedule: Schedule
    retrying: Retrying
    dating: Dating

    def parameters(self) -> dict[str, Any]:
        """The parameters of the command's flow."""
        return self.job.model_dump() | self.retrying.model_dump() | self.dating.model_dump()

    def __str__(self) -> str:
        return f"{self.name}: {self.job.name} {self.schedule}, into {self.job.out}"


def load(url: str, *, lenient: bool = False) -> list[Served]:
    """With `lenient`, a job that could not run now is only warned of, unless no job could."""
    shared = _read(url)
    tables = shared.pop("jobs", None)
    folder = url.rpartition("/")[0] if "://" in url else str(Path(url).absolute().parent)
    place = url
    try:
        if "command" not in shared:
            refuse_unknown(shared, [*SHARED, "jobs"])
        if "command" in shared or not tables or not isinstance(tables, dict):
            raise InputError(f"It has no named jobs, or one without a name. {EXAMPLE}")
        served = []
        for name, table in tables.items():
            place = f"{url}, job {name!r}"
            served.append(_job(name, shared, table, folder))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    models = {each.job.out for each in served if each.job.kind == "model"}
    faults = []
    for each in served:
        try:
            each.job.preflight_dated(dict(each.dating).get("only_new", False), models)
        except Error as error:
            faults.append(type(error)(f"{url}, job {each.name!r}: {error}"))
    stuck = sum(not isinstance(fault, BadFileError) for fault in faults)
    if faults and (not lenient or stuck == len(served)):
        raise faults[0]
    for fault in faults:
        logger.warning("%s The job is served, and its runs will fail while that lasts.", fault)
    return [_sparing(each, served) for each in served]


def _sparing(served: Served, jobs: list[Served]) -> Served:
    """The job, which must not prune those of its results that any job names."""
    named = (path for each in jobs for path in each.job.named_paths())
    pinned = [*served.dating.pinned, *(p for p in named if p.startswith(f"{served.job.out}/"))]
    return replace(served, dating=served.dating.model_copy(update={"pinned": pinned}))


def _read(url: str) -> dict[str, Any]:
    try:
        with fsspec.open(url, "rt", encoding="utf-8-sig", expand=False) as file:
            return tomllib.loads(text := file.read())
    except OSError as error:
        raise InputError(f"{url} cannot be read: {error.strerror or 'not found'}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{url} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{url} is not valid TOML: {error}. {_syntax_hint(text, error)}") from None


def _syntax_hint(text: str, error: Exception) -> str:
    if "\0" in text:
        return "Save it as UTF-8."
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    # Its repr shows invisible characters. A URL may hold a password.
    shown = re.sub("://.*", "://...", line)[:200]
    hint = f"Correct {shown!r}."
    return f"{hint} {BACKSLASHES}" if "\\" in line else hint


def _job(name: str, shared: dict[str, Any], table: Any, folder: str) -> Served:
    if not isinstance(table, dict):
        raise InputError(f"This is a key, not a job. {EXAMPLE}")
    if not re.fullmatch(r"\w[\w-]*", name):
        raise InputError("The name becomes a folder. Use only letters, digits, _ and -.")
    values = shared | table
    if "command" not in values:
        refuse_unknown(values, {key for model in COMMANDS.values() for key in _keys(model)})
    command = str(values.pop("command", ""))
    if command not in COMMANDS:
        said = f"Unknown command {command!r}." if command else "command is missing."
        raise InputError(f"{said} {suggest(command, COMMANDS)}")
    model = COMMANDS[command]
    for key in NOT_SCHEDULED:
        if key in values:
            raise InputError(f"Leave out {key!r}: each run writes a dated result under 'root'.")
    refuse_unknown(values, _keys(model))
    schedule = Schedule.taken_from(values)
    retrying = Retrying.taken_from(values)
    dating = _dating(Dating.of_command(command), values, folder)
    values["out"] = f"{_Root.taken_from(values).root.rstrip('/')}/{name}"
    job = model.checked({key: _as_typed(model, key, value) for key, value in values.items()})
    paths = job.paths() | {"out": job.out}
    job = job.model_copy(update={key: _resolve(value, folder) for key, value in paths.items()})
    return Served(name, job, schedule, retrying, dating)


def _dating(model: type[Dating], values: dict[str, Any], folder: str) -> Dating:
    own = {k: _as_typed(model, k, values.pop(k)) for k in model.model_fields if k in values}
    dating = model.checked(own | {"dated": True})
    return dating.model_copy(update={"pinned": _resolve(dating.pinned, folder)})


def _keys(model: type[Command]) -> list[str]:
    own = [key for key in model.model_fields if key not in NOT_SCHEDULED]
    dating = [key for key in Dating.of_command(model.name).model_fields if key != "dated"]
    return ["command", *Schedule.model_fields, *own, *dating, *SHARED]


def _as_typed(model: type[Options], key: str, value: Any) -> Any:
    """What the command line would make of a lone item for a list, or of a number for a name."""
    kind = model.model_fields[key].annotation
    kinds = {kind, *get_args(kind)}
    if isinstance(value, bool) and bool not in kinds:
        raise InputError(f"{key} cannot be {value}. {model.model_fields[key].description}")
    if list in map(get_origin, kinds) and not isinstance(value, list):
        value = split_lists(model, {key: [value]})[key] if isinstance(value, str) else [value]
    if isinstance(value, list):
        return [str(item) if type(item) is int else item for item in value]
    return str(value) if type(value) is int and str in kinds else value


def _resolve(path: str | list[str], folder: str) -> Any:
    """Runs start in other folders, so a relative path is fixed to the jobs file's."""
    if isinstance(path, list):
        return [_resolve(item, folder) for item in path]
    if re.search(r"[\x00-\x1f]", path):
        raise InputError(f"The path {path!r} holds a control character. {BACKSLASHES}")
    if "://" in path:
        return path
    local = Path(os.path.expanduser(path))
    if "://" in folder and not local.is_absolute():
        return f"{folder}/{path}"
    return os.path.normpath(Path(folder, local))
