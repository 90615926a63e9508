"""The `bregdask` command. Heavy libraries load inside the commands, so `--help` is instant."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from bregdask import __version__
from bregdask._interface import COMMANDS, Error, for_command_line

from . import computing, reading
from .demo import demo
from .terminal import printed_log, say


def application(word: str | None = None) -> typer.Typer:
    """If the first `word` of a command line names a command, the others need not be built."""
    app = typer.Typer(
        help="Exact nearest neighbours, and which similarity measure suits a labelled feature set.",
        epilog="Example: bregdask evaluate digits.csv --label digit --out digits.zarr",
        callback=_options,
        context_settings={"help_option_names": ["--help", "-h"]},
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    readers = {command.__name__: command for command in reading.COMMANDS}
    asked = word in (*COMMANDS, *readers, "serve")
    computing.register(app, "Compute", [name for name in COMMANDS if name == word or not asked])
    app.command(rich_help_panel="Compute", epilog="Example: bregdask demo")(demo)
    for command in readers.values():
        app.command(rich_help_panel="Read results")(command)
    app.command(rich_help_panel="Run unattended", epilog="Example: bregdask serve jobs.toml")(serve)
    return app


def serve(
    jobs: Annotated[str, typer.Argument(metavar="JOBS.toml", help="Jobs and their schedules.")],
    check: Annotated[
        bool,
        typer.Option(
            "--check", metavar="", help="Validate the file and list the next runs; serve nothing."
        ),
    ] = False,
) -> None:
    """Run named jobs on cron or interval schedules, through a Prefect server."""
    from .._prefect.jobs_file import load

    loaded = load(jobs, lenient=not check)
    for job in loaded:
        times = ", ".join(f"{time:%a %Y-%m-%d %H:%M:%S %Z}" for time in job.schedule.next_times(3))
        print(f"{job}\n  next: {times}", flush=True)
    if not check:
        from .._prefect.serve import serve_jobs

        serve_jobs(loaded)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"bregdask {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            metavar="",
            help="Print the version.",
            callback=_print_version,
            is_eager=True,
        ),
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0, with 2 for bad input, 1 for a transient fault, or 130 after Ctrl-C."""
    if arguments is None:  # The process is ours. Python's usual 700 costs a fifth of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    word = next(iter(sys.argv[1:] if arguments is None else arguments), None)
    try:
        with printed_log():
            application(word)(arguments, prog_name="bregdask")
    except Error as error:
        say(f"Error: {for_command_line(error.marked)}", "red")
        sys.exit(error.exit_status)
