"""The manual's examples run, use the whole public interface, and its links lead somewhere.

A page's `console` and `python` blocks run in order, in one folder, and a block such as
```csv trees.csv is written to that file. `sh` and `py` blocks need a server or another library, so
they are only checked against the interface.
"""

import ast
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import bregdask
import bregdask.sklearn
from bregdask._metrics.catalogue import NAMES
from bregdask._metrics.costs import BUILT_IN
from bregdask_flows._cli import application, main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PROGRAM = typer.main.get_command(application())


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(pages, *languages):
    found = [block for page in pages for block in FENCE.findall(page.read_text(encoding="utf-8"))]
    return [text for language, _, text in found if language in languages]


def session(block):
    """Each command of a console block, with the output shown below it."""
    examples = re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]
    return [example.partition("\n")[::2] for example in examples]


def resolve(words):
    """The subcommand that a command line names, and its arguments."""
    command, arguments = PROGRAM, words[1:]
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command, arguments


def run_command(line, capsys):
    words = shlex.split(line)
    if words[0] != "bregdask":
        return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout
    is_flow = any(option.name == "prefect" for option in resolve(words)[0].params)
    with pytest.raises(SystemExit) as stop:
        main(words[1:] + ["--no-prefect"] * is_flow)
    printed = capsys.readouterr()
    assert not stop.value.code, printed.err
    return printed.err + printed.out


def fetch_public_data(text, request):
    for file in ("letter/letter-recognition.data", "gesture/a1_raw.csv"):
        if Path(file).name in text:
            shutil.copy(request.getfixturevalue("data") / file, ".")
    if "kth-tips" in text:  # A few images of three classes keep this quick.
        for folder in sorted((request.getfixturevalue("data") / "kth-tips").glob("*/"))[:3]:
            few = Path("kth-tips", folder.name)
            few.mkdir(parents=True)
            for image in sorted(folder.iterdir())[:4]:
                shutil.copy(image, few)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks([page], "python", "console")], ids=name_of
)
@pytest.mark.slow
def test_examples_run_and_print_the_percentages_shown(page, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copytree(ROOT / "examples", "examples")
    runpy.run_path("examples/digits.py")
    text = page.read_text(encoding="utf-8")
    fetch_public_data(text, request)
    namespace = {}
    for language, file, block in FENCE.findall(text):
        if file:
            Path(file).write_text(block, encoding="utf-8")
        elif language == "python":
            exec(block, namespace)
        elif language == "console":
            for line, shown in session(block):
                printed = run_command(line, capsys)
                for percentage in re.findall(r"\d+\.\d+%", shown):
                    assert percentage in printed, line


@pytest.mark.parametrize(
    "line",
    [line for block in blocks(PAGES, "sh") for line in re.findall("^bregdask .*", block, re.M)],
)
def test_commands_that_are_not_run_parse(line):
    command, arguments = resolve(shlex.split(line, comments=True))
    assert command.make_context(command.name, arguments).params


def test_python_that_is_not_run_names_what_exists():
    for block in blocks(PAGES, "py"):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bregdask"):
                exec(ast.unparse(node), {})
        assert set(re.findall(r"\bbd\.(\w+)", block)) <= set(bregdask.__all__)


def test_the_examples_use_every_subcommand():
    lines = [line for block in blocks(PAGES, "console") for line, _ in session(block)]
    used = {resolve(shlex.split(line))[0] for line in lines if line.startswith("bregdask ")}
    commands = list(PROGRAM.commands.values())
    for command in commands:
        commands += getattr(command, "commands", {}).values()
    assert [c.name for c in commands if c not in used and not hasattr(c, "commands")] == []


def test_the_examples_use_every_public_name():
    code = "".join(blocks(PAGES, "python"))
    assert set(bregdask.__all__) - set(re.findall(r"\bbd\.(\w+)", code)) == set()
    assert set(bregdask.sklearn.__all__) - set(re.findall(r"(\w+)\(", code)) == set()


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [name_of(page) for page in PAGES[1:] if f"({name_of(page)})" not in readme] == []


def test_every_measure_and_cost_is_listed():
    page = prose(ROOT / "docs" / "reference" / "measures.md")
    for cost in BUILT_IN:
        assert f"`{cost}`" in page
        page += page.replace("-COST`", f"-{cost}`")
    assert [name for name in NAMES if f"`{name}`" not in page] == []
