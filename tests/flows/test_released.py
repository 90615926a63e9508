"""Every released flag, flow, entry point, jobs-file key and signature is still there, unchanged."""

import json
from pathlib import Path

HERE = Path(__file__).parent


def test_nothing_released_has_changed(programs):
    code, out, err = programs.run(f"python '{HERE / 'surface.py'}'")
    assert code == 0, err
    today, released = json.loads(out), json.loads((HERE / "released.json").read_text())
    assert {key: today.get(key) for key in released} == released


def test_help_on_a_flow_gives_plain_parameters_and_their_meanings(programs):
    code, out, err = programs.run("python -c 'from bregdask_flows import knn; help(knn)'")
    assert code == 0, err
    assert "k: int = 1" in out
    assert "Neighbours for each sample." in out
    assert "Annotated" not in out
    assert "FieldInfo" not in out
