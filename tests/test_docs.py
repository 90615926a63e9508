"""The manual's examples run, and its links and tables are true."""

import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from bregdask._api import COMMANDS
from bregdask._metrics.catalogue import NAMES
from bregdask._metrics.costs import BUILT_IN
from bregdask._store.schema import KINDS
from bregdask_flows._cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMPUTING = {*COMMANDS, "reproduce"}


def run_command(command, capsys):
    words = shlex.split(command)
    if words[0] != "bregdask":
        return subprocess.run(
            command, shell=True, check=True, capture_output=True, text=True
        ).stdout
    with pytest.raises(SystemExit) as stop:
        main(words[1:] + ["--no-prefect"] * (words[1] in COMPUTING))
    printed = capsys.readouterr()
    assert not stop.value.code, printed.err
    return printed.err + printed.out


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
@pytest.mark.slow
def test_examples_run_and_print_the_percentages_shown(page, tmp_path, monkeypatch, capsys, request):
    if page.name == "cleaning.md":
        shutil.copy(request.getfixturevalue("data") / "letter/letter-recognition.data", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "160")
    runpy.run_path(str(ROOT / "examples" / "digits.py"))
    namespace = {}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(block, namespace)
            continue
        for example in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            command, _, shown = example.partition("\n")
            printed = run_command(command, capsys)
            for percentage in re.findall(r"\d+\.\d+%", shown):
                assert percentage in printed, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_stored_variable_is_described_as_declared():
    page = (ROOT / "docs" / "stores.md").read_text()
    documented = set(re.findall(r"^\| `(\w+)` \| [\w, ]* \| (.*) \|$", page, re.MULTILINE))
    assert documented == {(name, v.meaning) for kind in KINDS.values() for name, v in kind.items()}


def test_every_measure_and_cost_is_listed():
    page = (ROOT / "docs" / "measures.md").read_text()
    for cost in BUILT_IN:
        assert f"`{cost}`" in page
        page += page.replace("-COST`", f"-{cost}`")
    assert [name for name in NAMES if f"`{name}`" not in page] == []
