"""The command line, mostly in this process and without Prefect."""

import io
import logging
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from command_line import SCRIPT
from rich.console import Console
from runtime import hooks
from runtime.hooks import COMMANDS
from scipy.spatial.distance import cdist

import bregdask

ROOT = hooks.command_tree()
LEAVES = {name: c for name, c in ROOT.commands.items() if name != "reproduce"} | {
    f"reproduce {name}": c for name, c in ROOT.commands["reproduce"].commands.items()
}


@pytest.fixture
def parsed(cli, monkeypatch):
    """The job that a command line stands for."""

    def parse(line):
        jobs = []

        def run(job, monitor):
            jobs.append(job)
            return hooks.Outcome(job.out, "planned", "")

        hooks.replace(monkeypatch, run_job=run)
        assert cli(f"{line} --no-prefect").code == 0
        return jobs[0]

    return parse


def loaded_by(line):
    """The exit code of a command line in a fresh process, and the packages that it imported."""
    script = (
        "import atexit, sys; atexit.register(lambda: print('\\n', *sys.modules));"
        f"from {SCRIPT.module} import {SCRIPT.attr} as main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-Pc", script, *shlex.split(line)], capture_output=True, text=True
    )
    return done.returncode, set(done.stdout.splitlines()[-1].split())


@pytest.mark.slow
def test_help_loads_nothing_heavy():
    code, modules = loaded_by("evaluate --help")
    assert code == 0
    assert "typer" in modules
    assert not modules & {"numba", "dask", "distributed", "prefect", "numpy", "pandas"}


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ("data.csv --label kind --measure cosin", "'cosine'"),
        ("missing.csv --label kind", "missing.csv"),
        ("data.csv --label knid", "'kind'"),
        ("data.csv --drop kind", "--label"),
    ],
)
def test_a_cheap_mistake_does_not_start_prefect(mistake, said, cli, write_rows, monkeypatch):
    hooks.replace(monkeypatch, start_prefect=lambda *_: pytest.fail("Prefect was started"))
    write_rows(9)
    code, _, err = cli(f"evaluate {mistake} --out r.zarr --prefect")
    assert code == 2
    assert said in err


def test_a_matrix_too_large_for_the_disk_does_not_start_prefect(cli, monkeypatch):
    hooks.replace(monkeypatch, start_prefect=lambda *_: pytest.fail("Prefect was started"))
    np.save("tall.npy", np.ones((10**7, 1), np.uint8))
    code, _, err = cli("pairwise tall.npy --out r.zarr --prefect")
    assert code == 2
    assert "800 TB" in err


@pytest.mark.slow
def test_checking_a_job_loads_no_prefect():
    code, modules = loaded_by("evaluate missing.csv --out r.zarr --prefect")
    assert code == 2
    assert "prefect" not in modules


@pytest.mark.slow
@pytest.mark.parametrize("line", ["show r.zarr", "neighbors r.zarr 0", "errors r.zarr"])
def test_reading_a_result_loads_nothing_that_computes(line, cli, write_rows):
    write_rows(9)
    assert cli("evaluate data.csv --label kind --measure cosine --out r.zarr --no-prefect")[0] == 0
    code, modules = loaded_by(line)
    assert code == 0
    assert "zarr" in modules
    assert not modules & {"numba", "dask.array", "scipy.sparse", "distributed", "prefect"}


@pytest.mark.slow
def test_with_no_server_configured_a_job_loads_no_prefect(write_rows, monkeypatch, tmp_path):
    for name in ("PREFECT_API_URL", "PREFECT_HOME", "PREFECT_PROFILES_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    write_rows(9)
    code, modules = loaded_by("ingest data.csv --label kind --out f.zarr")
    assert code == 0
    assert "prefect" not in modules


@pytest.mark.slow
def test_the_demo_explains_a_prediction_and_replaces_nothing(cli, monkeypatch):
    monkeypatch.setattr("bregdask_flows._cli.computing.has_server", lambda: False)
    printed = cli("demo", code=0).out
    assert all(words in printed for words in ("On new rows", "45 labelled rows", "weight"))
    assert Path("bregdask-demo/model.html").exists()
    assert "Give another --out" in cli("demo", code=2).err


def test_version(cli):
    assert cli("--version") == (0, f"bregdask {bregdask.__version__}\n", "")


@pytest.mark.parametrize("name", LEAVES)
def test_each_command_has_an_example_that_parses(name, cli):
    command = LEAVES[name]
    [example] = re.findall(f"Example: bregdask {name}(.*)", f"{command.help}\n{command.epilog}")
    command.make_context(name, shlex.split(example))
    assert "Example" in cli(f"{name} --help").out


@pytest.mark.parametrize("name", COMMANDS)
def test_each_field_is_a_described_option(name):
    described = {parameter.name for parameter in LEAVES[name].params if parameter.help}
    assert described >= COMMANDS[name].model_fields.keys()


def test_spellings(parsed):
    job = parsed(
        "evaluate b.csv a.csv --out r.zarr --measure cosine --measure angle-tv,euclidean -k 3 "
        """--classes 'A, B,"C, D"' --taps -1,2,-1 --no-header --drop 1 --drop x,y --block-rows 7"""
    )
    assert job.sources == ["b.csv", "a.csv"]
    assert job.measures == ["cosine", "angle-tv", "euclidean"]
    assert job.classes == ["A", "B", "C, D"]
    assert job.drop == ["1", "x,y"]
    assert (job.k, job.taps, job.header, job.block_rows) == (3, [-1, 2, -1], False, 7)


@pytest.mark.parametrize("name", ["ingest", "pairwise", "knn", "evaluate", "diagnose"])
def test_defaults_are_the_models(name, parsed):
    assert parsed(f"{name} a.csv --out r.zarr") == COMMANDS[name](sources=["a.csv"], out="r.zarr")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("data.csv -k 0", ["-k cannot be 0", "1"]),
        ("data.csv --holdout 1.5", ["--holdout cannot be 1.5"]),
        ("data.csv --scale nan", ["--scale", "finite"]),
        ("data.csv --taps 1,x", ["--taps cannot be 'x'"]),
        ("data.csv --retries 2", ["--retries", "--no-prefect"]),
        ("data.csv --measure cosin", ["cosin", "Did you mean 'cosine'"]),
        ("data.csv --drop '[bold]:smile:'", ["[bold]:smile:"]),
        ("data.csv -k 9", ["9"]),
        ("missing.csv", ["missing.csv"]),
        ("memory://me:hunter2@bucket/a.csv", ["SOURCE", "credential"]),
    ],
)
def test_bad_input_exits_with_one_message(options, words, cli, write_rows, cluster, tmp_path):
    write_rows(9)
    running = f"--out r.zarr --no-prefect --scheduler {cluster.scheduler_address}"
    code, out, err = cli(f"evaluate {options} --label kind {running}")
    assert (code, out) == (2, "")
    [message] = [line for line in err.splitlines() if line.startswith("Error: ")]
    assert err.endswith(f"{message}\n")
    assert all(word in message for word in words), message
    assert "hunter2" not in err
    assert not (tmp_path / "r.zarr").exists()


@pytest.mark.parametrize(
    ("fault", "code", "said"),
    [
        (KeyboardInterrupt(), 130, "Interrupted. Run the same command again to resume.\n"),
        (bregdask.TransientError("The disk is full."), 1, "Error: The disk is full.\n"),
    ],
)
def test_a_stopped_run_says_why(fault, code, said, cli, monkeypatch):
    def run(job, monitor):
        raise fault

    hooks.replace(monkeypatch, run_job=run)
    assert cli("knn a.csv --out r.zarr --no-prefect") == (code, "", said)


def test_knn_then_up_to_date(cli, write_rows, cluster):
    x = write_rows(40).drop(columns="kind").to_numpy()
    line = "knn data.csv --label kind --measure euclidean -k 2 --out r.zarr --no-prefect"
    line += f" --scheduler {cluster.scheduler_address}"
    first, second = cli(line), cli(line)
    assert (first.code, second.code) == (0, 0)
    assert "40 samples" in first.out
    assert second.out == first.out
    assert first.err.endswith("r.zarr is finished.\n")
    assert second.err == "r.zarr is up to date.\n"
    expected = np.argsort(cdist(x, x), axis=1)[:, 1:3]
    np.testing.assert_array_equal(xr.open_zarr("r.zarr")["neighbor"], expected)


def test_a_dry_run_prints_the_plan_and_writes_nothing(cli, write_rows, cluster, tmp_path):
    write_rows(40)
    running = f"--out r.zarr --dry-run --scheduler {cluster.scheduler_address}"
    code, out, _ = cli(f"knn data.csv --label kind {running}")
    assert code == 0
    assert "memory" in out.lower()
    assert not (tmp_path / "r.zarr").exists()


@pytest.mark.filterwarnings("error")
def test_the_papers_first_table(cli, data, cluster):
    code, out, _ = cli(
        f"evaluate {data}/gesture/a1_raw.csv --label phase --drop timestamp "
        "--classes Preparation,Hold --scale 1e7 --measure cosine --measure angle-entropy "
        f"--measure angle-tv --out table1.zarr --no-prefect --scheduler {cluster.scheduler_address}"
    )
    assert code == 0
    assert "14 to 201" in out
    result = xr.open_zarr("table1.zarr").sel(measure=["cosine", "angle-entropy", "angle-tv"])
    assert result.sizes["sample"] == 202
    np.testing.assert_allclose(result["accuracy"] * 202, [198, 197, 129])


def test_reproduce_figures(cli, tmp_path):
    assert cli("reproduce figures --out drawn --no-prefect").code == 0
    assert len(list((tmp_path / "drawn").iterdir())) >= 3


def test_reproduce_names_missing_data(cli):
    code, _, err = cli("reproduce gesture nowhere.csv --out table")
    assert code == 2
    assert "nowhere.csv does not exist" in err


@pytest.mark.parametrize("interactive", [True, False])
def test_progress_shows_the_time_left_and_keeps_text(interactive, monkeypatch):
    now, screen = [0.0], io.StringIO()
    console = Console(file=screen, force_terminal=interactive, get_time=lambda: now[0], _environ={})

    def work(progress):
        for done in (50, 60):  # A resumed stage, at one unit every 6 s.
            now[0] += 60
            progress(done, 100)
            logging.getLogger("bregdask").warning("class [red]")

    hooks.stage_on_console(monkeypatch, console, "Search [bold]", work)
    for text in ("Search [bold]", "60%", "0:04:00", "Warning: class [red]"):
        assert text in screen.getvalue()
    assert screen.getvalue().count("Warning") == 1
    assert ("\x1b" in screen.getvalue()) == interactive
