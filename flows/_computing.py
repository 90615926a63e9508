"""The commands that compute: each validates its job, runs it as a flow and prints the result."""

import inspect
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from bregdask._errors import InputError
from bregdask._options import Running

from . import _flags
from ._models import JOBS, ReproduceJob, Retrying, sign, take, validate
from ._terminal import ProgressBar, say

EXAMPLES = {
    "ingest": "digits.csv --label digit --out features.zarr",
    "textures": "images --out features.zarr",
    "normals": "digits.csv --label digit --cost tv --out normals.zarr",
    "pairwise": "digits.csv --label digit --measure cosine --threshold 0.99 --out pairs.zarr",
    "knn": "digits.csv --label digit --measure angle-modified-entropy -k 5 --out knn.zarr",
    "evaluate": "digits.csv --label digit --measure cosine --measure angle-tv --out result.zarr",
    "diagnose": "digits.csv --label digit --out diagnosis.zarr",
}

NoPrefect = Annotated[
    bool,
    typer.Option(
        "--no-prefect",
        help="Run the same stages unrecorded, without Prefect's start-up time.",
        rich_help_panel=_flags.RUN_PANEL,
    ),
]
Retries = Annotated[
    int,
    typer.Option(
        help="Further attempts, a minute apart, after a passing fault. Needs Prefect.",
        rich_help_panel=_flags.RUN_PANEL,
    ),
]
Folder = Annotated[str, typer.Option(metavar="FOLDER", help="The folder to write into.")]


def register(app: typer.Typer, panel: str) -> None:
    for name, model in JOBS.items():
        example = f"Example: bregdask {name} {EXAMPLES[name]}"
        app.command(name, epilog=example, rich_help_panel=panel)(_command(name, model))
    app.add_typer(reproduce, name="reproduce", rich_help_panel=panel)


def _command(name: str, model: type[Running]) -> Callable[..., None]:
    def command(*, no_prefect: bool, **values: Any) -> None:
        retrying = validate(Retrying, take(Retrying, values), _flags.flag)
        if no_prefect and retrying.retries:
            raise InputError("Prefect does the retrying. Leave out --retries or --no-prefect.")
        job = validate(model, _flags.parse(values), _flags.flag)
        with _interruptible("Interrupted. Run the same command again to resume."):
            _run(name, job, None if no_prefect else retrying)

    command.__doc__ = inspect.getdoc(model)
    extra = {"retries": (Retries, 0), "no_prefect": (NoPrefect, False)}
    sign(command, _flags.parameters(model) | extra)
    return command


def _run(name: str, job: Running, retrying: Retrying | None) -> None:
    from bregdask import _runtime

    from . import _preflight
    from ._reading import print_summary

    if retrying is None or getattr(job, "dry_run", False):
        outcome = _runtime.run(job, ProgressBar())
    else:
        _preflight.check(job)
        outcome = _run_flow(name, job.model_dump() | retrying.model_dump())
    if outcome.state == "planned":
        print(outcome.plan)
        return
    print_summary(outcome.url)
    said = "is up to date" if outcome.state == "up to date" else "is finished"
    say(f"{outcome.url} {said}.")


def _run_flow(name: str, parameters: dict[str, Any]) -> Any:
    # Prefect's log still reaches its server. The terminal gets the bar and one message.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
    # Without a clean exit the embedded server would be left running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    bar = ProgressBar()

    def start() -> Any:
        from . import _flows, _server

        _server.connect()
        return getattr(_flows, name)

    flow = bar.stage("start Prefect", start)
    from ._recording import watched_by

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
    from . import _experiments

    job = validate(ReproduceJob, {"experiment": experiment, "source": source, "out": out})
    with _interruptible("Interrupted."):
        if no_prefect:
            print(_experiments.run(job, ProgressBar()))
        else:
            _experiments.check(job)
            print(_run_flow("reproduce", job.model_dump()))
