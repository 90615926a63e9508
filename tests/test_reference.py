"""The Python reference is current and complete, and its examples run."""

import doctest
import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import bregdask as bd

ROOT = Path(__file__).parent.parent
api = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "make_api.py")))


def test_the_page_is_current():
    written = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert written == api.page(), "Run `python docs/make_api.py`."


@pytest.mark.parametrize("name", api.PUBLIC)
def test_every_parameter_is_documented_in_order(name):
    documented = [key.lstrip("*") for key in api.parameters(api.PUBLIC[name])]
    assert documented == list(inspect.signature(api.PUBLIC[name]).parameters)


@pytest.mark.parametrize("name", api.PUBLIC)
def test_the_example_runs_and_prints_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "digits.py"))
    names = {"bd": bd, "digits": bd.read_features("digits.csv", label="digit")}
    text = api.sections(api.PUBLIC[name])["Examples"]
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed
