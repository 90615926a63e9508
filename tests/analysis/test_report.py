import base64
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from analysis.browser import chromium
from analysis.handmade import HOSTILE, evaluation

from bregdask._analysis.report import render, write_report


@pytest.fixture(scope="module")
def page(hostile):
    path = hostile.with_suffix(".html")
    write_report(hostile, path)
    return path


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not program:
        pytest.skip("chromium is not on the PATH")
    with chromium(program, tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def figure_texts(html):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', html)
    trees = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
    return [[text.text for text in tree.findall(".//{*}text")] for tree in trees]


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_opens_with_its_figures_and_asks_for_nothing(tab, page, width):
    tab.visit(page, width)
    assert tab.value("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    assert tab.value("document.documentElement.scrollWidth") <= width
    assert tab.value("document.scripts.length") == 0
    text = tab.value("document.body.innerText")
    assert all(name in text for name in [*HOSTILE, "angle-<b>$x$", "<img src=missing.png>"])
    requests = [event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
    assert tab.seen("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown") == []


def test_labels_stay_text_in_the_figures(page):
    ranking, by_k, confusion, _ = figure_texts(page.read_text("utf-8"))
    assert "angle-<b>$x$" in ranking
    assert "angle-<b>$x$" in by_k
    assert {*HOSTILE[1:], "<script…/script>"} <= set(confusion)


def test_a_thousand_classes_give_a_small_page_about_the_worst():
    rows = np.arange(4000)
    labels = np.array([f"c{row % 1000}" for row in rows])
    nearest = np.where(rows % 1000 == 777, 888, (rows + 1000) % 4000)
    nearest[:300] = rows[:300] + 1
    html = render(evaluation({"m": nearest}, labels))
    assert len(html) < 150_000
    assert "12 of 1,000 classes" in html
    assert {"c777", "c888"} <= set(figure_texts(html)[1])


def test_a_perfect_result_has_no_suspects():
    assert "classifies every sample correctly" in render(evaluation({"m": [1, 0]}, ["x", "x"]))


def test_a_report_does_not_replace_data(command, hostile, tmp_path):
    (tmp_path / "data.csv").write_text("1,2")
    assert "ends in .html" in command("report", hostile, "--out", tmp_path / "data.csv", code=2)
    beneath_a_file = tmp_path / "data.csv" / "r.html"
    assert "Cannot write" in command("report", hostile, "--out", beneath_a_file, code=2)
    assert (tmp_path / "data.csv").read_text() == "1,2"
