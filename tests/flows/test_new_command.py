"""A command that is declared in one module and registered is everywhere that commands are."""

import json
import sys
from pathlib import Path

import pytest
from runtime.hooks import COMMANDS, KINDS

import bregdask as bd

AS_A_FLOW = f"""
import json, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from api.toy import LengthsJob
from runtime.hooks import COMMANDS, deployment_of, load_jobs
COMMANDS["lengths"] = LengthsJob

from bregdask_flows import lengths

direct = lengths(sources=["rows.csv"], order=1, out="flow.zarr")
deployment = deployment_of(*load_jobs("jobs.toml"))
scheduled = lengths(**deployment.parameters)
print(json.dumps([direct.url, scheduled.url, deployment.entrypoint]))
"""


@pytest.fixture
def toy(monkeypatch):
    Path("rows.csv").write_text("x,y\n3,4\n-1,0\n")
    Path("jobs.toml").write_text(
        'root = "r"\n[jobs.a]\ncommand = "lengths"\n'
        'interval = "1h"\nsources = "rows.csv"\norder = 1'
    )
    from api import toy

    monkeypatch.setitem(COMMANDS, "lengths", toy.LengthsJob)
    yield toy
    del KINDS["lengths"], sys.modules["api.toy"], sys.modules["api"].toy


def test_on_the_command_line(toy, cli):
    assert "Order of the norm." in cli("lengths --help").out
    assert "--order cannot be 0" in cli("lengths rows.csv --order 0 --out r.zarr").err
    line = "lengths rows.csv --out r.zarr --no-prefect"
    assert cli(line).out == "The longest row has length 5.\n"
    assert cli(line).err == "r.zarr is up to date.\n"
    assert "order was 2 and is now 1" in cli(f"{line} --order 1").err
    assert "Norm of the row" in cli("show r.zarr").out
    assert cli("serve jobs.toml --check").out.startswith("a: lengths every 1:00:00")


def test_in_python(toy):
    assert toy.lengths([[3, 4]])["length"].item() == 5
    toy.lengths([[3, 4]], order=1, out="r.zarr")
    assert bd.open_result("r.zarr")["length"].values.tolist() == [7]


def test_as_a_flow_and_from_a_jobs_file(toy, api):
    Path("flow.py").write_text(AS_A_FLOW)
    code, out, err = api.programs.run("python flow.py")
    assert code == 0, err
    direct, scheduled, entry_point = json.loads(out)
    assert entry_point == "bregdask_flows.lengths"
    assert Path(scheduled).parent == Path("r/a").absolute()
    for url in (direct, scheduled):
        assert bd.open_result(url)["length"].values.tolist() == [7, 1]
