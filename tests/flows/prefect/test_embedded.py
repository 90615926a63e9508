"""The command as users first meet it: with no Prefect server and no cluster of their own."""

import os
import signal
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import xarray as xr


@pytest.fixture
def silent():
    """An address of ours where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_a_flow_runs_on_the_embedded_server(programs, write_rows):
    write_rows(30)
    code, out, err = programs.run(
        "bregdask evaluate data.csv --label kind --measure cosine --out r.zarr --prefect"
    )
    assert code == 0, err
    assert "cosine" in out
    read, *_, done = err.splitlines()
    assert "30" in read
    assert done == "r.zarr is finished."
    assert " | " not in err  # Prefect's log stays out of the terminal.
    with closing(sqlite3.connect(programs.home / "prefect.db")) as database:
        states = dict(database.execute("select id, state_type from flow_run"))
    assert states[xr.open_zarr("r.zarr").attrs["flow_run_id"]] == "COMPLETED"


def test_ctrl_c_ends_a_flow_and_its_server_with_one_line(programs, write_rows, silent):
    write_rows(9)
    waiting = programs.start(
        f"bregdask knn data.csv --label kind --out r.zarr --scheduler tcp://{silent} --wait 600"
        " --prefect"
    )
    programs.until(lambda: list(Path("r.zarr/_work/claims").glob("*")), waiting)
    [server] = waiting.children()
    os.killpg(waiting.pid, signal.SIGINT)  # As a terminal does it.
    assert waiting.wait(120) == 130
    assert waiting.log.read_text() == "Interrupted. Run the same command again to resume.\n"
    assert not server.is_running()


def test_serve_needs_a_real_server(programs, write_rows):
    write_rows(9)
    Path("jobs.toml").write_text(
        'root = "r"\n[jobs.a]\ncommand = "ingest"\ninterval = "1h"\nsources = "data.csv"\n'
        'label = "kind"'
    )
    code, _, err = programs.run("bregdask serve jobs.toml")
    assert code == 2
    assert err.startswith("Error: Schedules need a Prefect server")
    assert err.count("\n") == 1


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_server_that_does_not_answer_is_named(programs, write_rows, silent, in_a_file):
    write_rows(9)
    named = {"PREFECT_API_URL": f"http://{silent}/api"}
    if in_a_file:
        Path("prefect.toml").write_text(f'[api]\nurl = "{named.popitem()[1]}"')
    code, _, err = programs.run("bregdask ingest data.csv --label kind --out f.zarr", **named)
    assert code == 2
    assert err.startswith(f"Error: The Prefect server at {silent} does not answer")
    assert err.count("\n") == 1
