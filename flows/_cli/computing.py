"""The commands that compute: each validates its job, runs it and prints the result."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from bregdask import InputError
from bregdask._interface import (
    COMMANDS,
    Command,
    Error,
    Experiment,
    Outcome,
    ProgressBar,
)

from .._parameters import Retrying, sign, split_lists
from . import flags
from .as_flow import has_server, run_flow
from .terminal import console, say

Prefect = Annotated[
    bool | None,
    typer.Option(
        "--prefect/--no-prefect",
        metavar="",
        show_default=False,
        help="Run as a Prefect flow, on its embedded server if none is configured. "
        "Default: only if one is.",
        rich_help_panel=flags.RUN_PANEL,
    ),
]
Retries = Annotated[
    int,
    typer.Option(
        help="Further attempts, a minute apart, after a transient fault. Implies --prefect.",
        rich_help_panel=flags.RUN_PANEL,
    ),
]
Folder = Annotated[str, typer.Option(metavar="FOLDER", help="The folder to write into.")]


def register(app: typer.Typer, panel: str, names: Iterable[str]) -> None:
    for name in names:
        command = COMMANDS[name]
        example = f"Example: bregdask {name} {command.example}"
        app.command(name, epilog=example, rich_help_panel=panel)(_callback(command))
    app.add_typer(reproduce, name="reproduce", rich_help_panel=panel)


def _callback(command: type[Command]) -> Callable[..., None]:
    def callback(*, prefect: bool | None, **values: Any) -> None:
        retrying = Retrying.taken_from(values)
        if prefect is False and retrying.retries:
            raise InputError("Prefect does the retrying. Leave out --retries or --no-prefect.")
        job = command.checked(split_lists(command, values))
        with _interruptible("Interrupted. Run the same command again to resume."):
            is_flow = not values.get("dry_run") and (retrying.retries or _is_flow(prefect))
            _run(job, retrying if is_flow else None)

    callback.__doc__ = inspect.getdoc(command)
    extra = {"retries": (Retries, 0), "prefect": (Prefect, None)}
    sign(callback, flags.parameters(command) | extra)
    return callback


def _is_flow(asked: bool | None) -> bool:
    return has_server() if asked is None else asked


def _run(job: Command, retrying: Retrying | None) -> None:
    try:
        if retrying is None:
            outcome = job.run(ProgressBar(console))
        else:
            job.preflight()
            outcome = run_flow(job.name, job.model_dump() | retrying.model_dump())
    except Error as error:
        if error.outcome:
            _show(job, error.outcome)
        raise
    _show(job, outcome)


def _show(job: Command, outcome: Outcome) -> None:
    from .printing import print_summary

    if outcome.state == "planned":
        print(outcome.plan)
    else:
        print_summary(job.summary_of(outcome), details=False)
        say(f"{outcome.url} is {outcome.state}.")


@contextmanager
def _interruptible(message: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say(message)
        raise typer.Exit(130) from None


reproduce = typer.Typer(
    help="Rerun the experiments of the paper on surface-normal measures.",
    epilog="Example: bregdask reproduce figures --out figures",
    no_args_is_help=True,
)


@reproduce.command(epilog="Example: bregdask reproduce gesture a1_raw.csv --out table1")
def gesture(
    csv: Annotated[str, typer.Argument(help="a1_raw.csv of Gesture Phase Segmentation.")],
    out: Folder,
    prefect: Prefect = None,
) -> None:
    """Table 1: leave-one-out accuracy on gesture phases, beside the paper's."""
    _reproduce("gesture", csv, out, prefect)


@reproduce.command(epilog="Example: bregdask reproduce textures kth-tips --out table2")
def textures(
    folder: Annotated[str, typer.Argument(help="KTH-TIPS, with one sub-folder for each class.")],
    out: Folder,
    prefect: Prefect = None,
) -> None:
    """Table 2: accuracy on textures over repeated splits, beside the paper's."""
    _reproduce("textures", folder, out, prefect)


@reproduce.command(epilog="Example: bregdask reproduce figures --out figures")
def figures(out: Folder, prefect: Prefect = None) -> None:
    """Redraw Figures 1 to 3."""
    _reproduce("figures", None, out, prefect)


def _reproduce(experiment: str, source: str | None, out: str, prefect: bool | None) -> None:
    job = Experiment.checked({"experiment": experiment, "source": source, "out": out})
    with _interruptible("Interrupted."):
        if _is_flow(prefect):
            job.preflight()
            print(run_flow("reproduce", job.model_dump()))
        else:
            print(job.run(ProgressBar(console)))
