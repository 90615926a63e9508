"""The commands that compute: each validates its job, runs it as a flow and prints the result."""

import inspect
import os
import signal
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
from .terminal import console, say

NoPrefect = Annotated[
    bool,
    typer.Option(
        "--no-prefect",
        metavar="",
        help="Run the same stages unrecorded, without Prefect's start-up time.",
        rich_help_panel=flags.RUN_PANEL,
    ),
]
Retries = Annotated[
    int,
    typer.Option(
        help="Further attempts, a minute apart, after a transient fault. Needs Prefect.",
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
    def callback(*, no_prefect: bool, **values: Any) -> None:
        retrying = Retrying.taken_from(values)
        if no_prefect and retrying.retries:
            raise InputError("Prefect does the retrying. Leave out --retries or --no-prefect.")
        job = command.checked(split_lists(command, values))
        with _interruptible("Interrupted. Run the same command again to resume."):
            _run(job, None if no_prefect or values.get("dry_run") else retrying)

    callback.__doc__ = inspect.getdoc(command)
    extra = {"retries": (Retries, 0), "no_prefect": (NoPrefect, False)}
    sign(callback, flags.parameters(command) | extra)
    return callback


def _run(job: Command, retrying: Retrying | None) -> None:
    try:
        if retrying is None:
            outcome = job.run(ProgressBar(console))
        else:
            job.preflight()
            outcome = _run_flow(job.name, job.model_dump() | retrying.model_dump())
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


def _run_flow(name: str, parameters: dict[str, Any]) -> Any:
    # Prefect's log still reaches its server. The terminal gets the bar and one message.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
    # The first start of the embedded server compiles Prefect and builds its database.
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "300")
    # Without a clean exit the embedded server would be left running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    bar = ProgressBar(console)

    def start() -> Any:
        from .._prefect import flows, server

        server.connect()
        return flows.flow_named(name)

    flow = bar.stage("start Prefect", start)
    from .._prefect.recording import watched_by

    with watched_by(bar):
        return flow(**parameters)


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
    no_prefect: NoPrefect = False,
) -> None:
    """Table 1: leave-one-out accuracy on gesture phases, beside the paper's."""
    _reproduce("gesture", csv, out, no_prefect)


@reproduce.command(epilog="Example: bregdask reproduce textures kth-tips --out table2")
def textures(
    folder: Annotated[str, typer.Argument(help="KTH-TIPS, with one sub-folder for each class.")],
    out: Folder,
    no_prefect: NoPrefect = False,
) -> None:
    """Table 2: accuracy on textures over repeated splits, beside the paper's."""
    _reproduce("textures", folder, out, no_prefect)


@reproduce.command(epilog="Example: bregdask reproduce figures --out figures")
def figures(out: Folder, no_prefect: NoPrefect = False) -> None:
    """Redraw Figures 1 to 3."""
    _reproduce("figures", None, out, no_prefect)


def _reproduce(experiment: str, source: str | None, out: str, no_prefect: bool) -> None:
    job = Experiment.checked({"experiment": experiment, "source": source, "out": out})
    with _interruptible("Interrupted."):
        if no_prefect:
            print(job.run(ProgressBar(console)))
        else:
            job.preflight()
            print(_run_flow("reproduce", job.model_dump()))
