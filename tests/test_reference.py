"""The generated reference is current and complete, and its Python examples run."""

import doctest
import inspect
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import bregdask as bd
from bregdask_flows._cli import main

ROOT = Path(__file__).parent.parent
api = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "make_reference.py")))


@pytest.mark.parametrize("name", api.PAGES)
def test_the_page_is_current(name):
    written = (api.FOLDER / name).read_text(encoding="utf-8")
    assert written == api.page(name), "Run `python docs/make_reference.py`."


@pytest.mark.parametrize("name", api.SUBCOMMANDS)
def test_every_flag_that_help_prints_is_in_the_command_reference(name, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "300")
    with pytest.raises(SystemExit):
        main([*name.split(), "--help"])
    flag = re.compile(r"--[a-z][a-z-]*")
    printed = set(flag.findall(capsys.readouterr().out))
    page = api.page("commands.md")
    own = page.split(f"\n## {name}\n")[1].split("\n## ")[0]
    shared = [part for part in page.split("\nIn ")[1:] if f"`{name}`" in part.splitlines()[0]]
    assert printed - set(flag.findall(own + "".join(shared))) == {"--help"}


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
