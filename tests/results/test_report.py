import base64
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from results.browser import chromium
from results.handmade import HOSTILE, evaluation, maps_of
from scipy.sparse import csr_array
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import bregdask as bd


@pytest.fixture(scope="module")
def page(hostile):
    path = hostile.with_suffix(".html")
    bd.report(hostile, path)
    return path


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not program:
        pytest.skip("chromium is not on the PATH")
    with chromium(program, tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def render(tmp_path):
    def html(result):
        bd.report(result, tmp_path / "r.html")
        return (tmp_path / "r.html").read_text("utf-8")

    return html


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


def test_a_thousand_classes_give_a_small_page_about_the_worst(render):
    rows = np.arange(4000)
    labels = np.array([f"c{row % 1000}" for row in rows])
    nearest = np.where(rows % 1000 == 777, 888, (rows + 1000) % 4000)
    nearest[:300] = rows[:300] + 1
    html = render(evaluation({"m": nearest}, labels))
    assert len(html) < 150_000
    assert "12 of 1,000 classes" in html
    assert {"c777", "c888"} <= set(figure_texts(html)[1])


def test_a_perfect_result_has_no_suspects(render):
    assert "classifies every sample correctly" in render(evaluation({"m": [1, 0]}, ["x", "x"]))


def test_a_report_does_not_replace_data(cli, hostile, tmp_path):
    (tmp_path / "data.csv").write_text("1,2")
    assert "ends in .html" in cli("report", hostile, "--out", tmp_path / "data.csv", code=2).err
    beneath_a_file = tmp_path / "data.csv" / "r.html"
    assert "Cannot write" in cli("report", hostile, "--out", beneath_a_file, code=2).err
    assert (tmp_path / "data.csv").read_text() == "1,2"


@pytest.fixture(scope="module")
def model():
    """Negative values leave angle-entropy out."""
    codes = np.arange(100) % 5
    x = np.random.default_rng(0).normal(size=(100, 5)) + 2 * np.eye(5)[codes]
    features = bd.as_features(x, np.array(HOSTILE)[codes])
    grid = {"transforms": ["none", "rank"], "votes": ["uniform", "linear"], "k": [1, 3, 9]}
    return bd.tune(features, score="balanced-accuracy", **grid)


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_of_a_model_fits_and_keeps_labels_as_text(tab, model, tmp_path, width):
    bd.report(model, tmp_path / "model.html")
    tab.visit(tmp_path / "model.html", width)
    assert tab.value("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    assert tab.value("document.documentElement.scrollWidth") <= width
    assert tab.value("document.scripts.length") == 0
    text = tab.value("document.body.innerText")
    assert all(name in text for name in [*HOSTILE, f"{float(model['estimate']):.2%}"])


@pytest.mark.parametrize("score", ["accuracy", "mae"])
def test_a_models_page_leads_with_the_data_the_baseline_and_the_misses(tab, tmp_path, score):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 2))
    bill = np.exp(8 + x[:, 0] + random.normal(size=200) / 2)
    left = np.where(bill > 6000, "yes", "no")
    table = pd.DataFrame(x, columns=["a", "b"]).assign(left=left, bill=bill)
    table.to_csv(path := tmp_path / "customers.csv", index=False)
    if score == "mae":
        rows = bd.read_features(path, target="bill", drop=["left"])
        near = KNeighborsRegressor(9).fit(x, bill).kneighbors(return_distance=False)
        sizes = abs(np.median(bill[near], axis=1) - bill)
        wanted = [f"the median gives {abs(bill - np.median(bill)).mean():,.0f}"]
        wanted += ["Predicting bill in customers.csv", f"are within {np.median(sizes):,.4g}"]
    else:
        rows = bd.read_features(path, label="left", drop=["bill"])
        found = KNeighborsClassifier(9).fit(x, left).predict(None)[left == "yes"]
        wanted = [f"'no' gives {np.mean(left == 'no'):.2%}", "Predicting left in customers.csv"]
        wanted += [f"misses {np.mean(found == 'no'):.0%} of the rows of 'yes'"]
    one = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 9}
    bd.report(bd.tune(rows, score=score, **one), tmp_path / "model.html")
    tab.visit(tmp_path / "model.html", 390)
    header = tab.value("document.querySelector('header').innerText")
    assert [text for text in wanted if text not in header] == []
    tables = "[document.documentElement, ...document.querySelectorAll('.scroll')]"
    assert not any(tab.value(f"{tables}.map(each => each.scrollWidth > each.clientWidth)"))


def test_the_figures_of_a_model_mark_what_was_left_out_or_dropped(model, render):
    loser = model["transform"] != model["transform"].values[model["chosen"]]
    halved = model.assign(scored_rows=model["scored_rows"].where(~loser, 50))
    html = render(halved)
    *_, grid, by_k = figure_texts(html)
    assert {"none", "rank", "cosine", "angle-entropy", "(dropped by successive halving)"} <= set(
        grid
    )
    assert grid.count("left out") == len(model.attrs["left_out"]) > 0
    frame = halved[["transform", "measure", "brier", "candidate_score", "scored_rows"]].to_pandas()
    for _, each in frame.groupby(["transform", "measure"]):
        best = each.loc[each["brier"].idxmin()]
        text = f"{100 * best['candidate_score']:.1f}"
        assert (f"({text})" if best["scored_rows"] == 50 else text) in grid
    assert {"uniform", "linear", "the winner", "1", "3", "9"} <= set(by_k)
    assert "What each choice gained" in html


def test_measures_with_the_same_neighbours_share_a_row_and_a_matrix(render):
    html = render(evaluation({"a": [1, 0, 0], "b": [1, 0, 0], "c": [2, 2, 0]}, list("xxy")))
    ranking, *matrices = figure_texts(html)
    assert "a = b" in ranking
    assert len(matrices) == 2


@pytest.fixture(scope="module")
def with_text():
    """The kept columns have names that our own columns have too."""
    codes = np.arange(60) % 3
    x = np.random.default_rng(0).normal(size=(60, 3)) + np.eye(3)[codes]
    x[50:] = x[:10]
    text = [f"{HOSTILE[0]} {row} " + "word " * 20 for row in range(60)]
    return bd.as_features(x, np.array(HOSTILE)[codes], keep={"date": text, "score": codes})


@pytest.mark.parametrize(
    "kind", ["knn", "duplicates", "against", "pairs", "predictions", "evaluate"]
)
def test_each_kind_fits_a_phone_with_its_kept_text(tab, with_text, tmp_path, kind):
    one = {"measures": "cosine", "transforms": "none", "votes": "uniform", "k": 5}
    result = {
        "knn": lambda: bd.nearest_neighbors(with_text, k=7),
        "duplicates": lambda: bd.duplicates(with_text, "cosine", 0.99),
        "against": lambda: bd.duplicates(with_text, against=with_text.isel(sample=slice(30))),
        "pairs": lambda: bd.close_pairs(with_text, 0.9),
        "predictions": lambda: bd.predict(bd.tune(with_text, **one), with_text),
        "evaluate": lambda: bd.evaluate(with_text, "cosine"),
    }[kind]()
    bd.report(result, tmp_path / "page.html")
    tab.visit(tmp_path / "page.html", 360)
    assert set(tab.value("[...document.images].map(image => image.naturalWidth > 0)")) == {True}
    assert tab.value("document.documentElement.scrollWidth") <= 360
    assert tab.value("document.scripts.length") == 0
    assert not re.search(r"\.\d{15}", tab.value("document.querySelector('table').innerText"))
    tables = "[...document.querySelectorAll('table')].map(table => table.scrollWidth)"
    assert max(tab.value(tables)) <= 360
    cells = tab.value("[...document.querySelectorAll('td')].map(cell => cell.innerText)")
    texts = [at for at, cell in enumerate(cells) if cell.endswith("word")]
    assert len(texts) >= 20
    assert all(cells[at].startswith(f"{HOSTILE[0]} {cells[at - 1]} ") for at in texts)


@pytest.mark.parametrize(
    "make", [bd.duplicates, lambda x: bd.close_pairs(x, 1), lambda x: bd.duplicates(x[:1])]
)
def test_a_result_that_found_nothing_has_a_page(make, render):
    assert re.search("<h1>0 (rows|pairs)", render(make([[1, 0], [0, 1]])))


def test_the_pages_lead_with_their_finding(render):
    rows = bd.as_features([[0], [1], [3], [10], [30]], list("aabbb"))
    html = render(bd.nearest_neighbors(rows, "euclidean", 2))
    assert "<h1>For 80.00% of samples, the nearest row has their label." in html
    assert re.search(r"farthest from any.*?>4<.*?>3<.*?>20", html, re.DOTALL)
    assert re.search(
        "<h1>euclidean classifies 80.00% .* 60.00%", render(bd.evaluate(rows, "euclidean"))
    )


def test_copies_are_shown_with_their_values_while_the_source_is_unchanged(cli, tmp_path):
    table, store, page = (tmp_path / name for name in ("t.csv", "d.zarr", "d.html"))
    table.write_text("name;<b>;y;z\np;1,5;2;3\nq;50;60;70\nr;1,5;2,0000001;3,25\ns;50;60;70\n")
    options = "--id name --measure euclidean --threshold 1 --no-prefect"
    cli(f"duplicates {table} {options} --out {store}", code=0)
    cli("report", store, "--out", page, code=0)
    assert "&lt;b&gt;: 1.5; y: 2; z: 3.25" in page.read_text()
    assert "2 of 3. z: 3.25 for 3; y: 2.0000001 for 2<" in page.read_text()
    assert ">none<" in page.read_text()
    table.write_text(table.read_text().replace("3,25", "9"))
    cli("report", store, "--out", page, code=0)
    assert "z: " not in page.read_text()

    rows, other = csr_array([[0, 0, 0, 7.0, 0]]), csr_array([[1.0, 0, 0, 0, 0], [0, 0, 0, 7.5, 0]])
    found = bd.duplicates(rows, "euclidean", 1, against=other)
    bd.report(found, page, rows=rows, against=other)
    assert re.search(r"1 of 5\. #?4: 7 for 7\.5", page.read_text())
    with pytest.raises(bd.InputError, match="no sample 1"):
        bd.report(found, page, rows=rows, against=rows)


def test_the_map_has_the_first_suspects_and_keeps_the_classes_apart(render):
    random, codes = np.random.default_rng(0), np.arange(300) % 3
    x = random.normal(size=(300, 200)) + 2 * random.normal(size=(3, 200))[codes]
    labels = np.array(HOSTILE[1:4])[np.where(np.arange(300) < 4, codes - 1, codes)]
    with maps_of(60):
        result = bd.evaluate(bd.as_features(x, labels), "euclidean", k=9)
    rows = result["map_position"].values
    assert len(set(rows)) == 60
    assert rows[:4].tolist() == [0, 1, 2, 3]
    points = result["map_point"].values
    assert (KNeighborsClassifier(1).fit(points, codes[rows]).predict(None) == codes[rows]).all()
    assert {*HOSTILE[1:4], "suspect"} == set(figure_texts(render(result))[-1])


def test_a_report_replaces_a_report_and_nothing_else(page, hostile, tmp_path, cli):
    bd.report(hostile, shutil.copy(page, tmp_path / "ours.html"))
    (theirs := tmp_path / "index.html").write_text("<title>bregdask: my notes</title>")
    assert "left alone" in cli("report", hostile, "--out", theirs, code=2).err
    assert "my notes" in theirs.read_text()


@pytest.mark.parametrize("width", [1, 2, 6])
def test_the_map_holds_nothing_of_the_rows_but_who_is_near_whom(width):
    x, labels = np.random.default_rng(0).normal(size=(40, width)), np.arange(40) % 2
    result, mirrored = (bd.evaluate(bd.as_features(v, labels), "euclidean") for v in (x, -x))
    drawn = [name for name, variable in result.items() if "point" in variable.dims]
    assert sorted(drawn) == ["map_point", "map_position"]
    assert result["map_point"].shape == (40, 2)
    assert result["map_point"].any()
    np.testing.assert_array_equal(result["map_point"], mirrored["map_point"])


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """The price jumps where the first column passes 3,000. It was read in thousands."""
    random = np.random.default_rng(0)
    x = random.uniform(1000, 5000, (300, 3))
    town = random.choice(["a", "b"], 300)
    price = 3.0 * (x[:, 0] > 3000) + x[:, 1] / 2000 + (town == "a") + random.normal(size=300) / 10
    table = pd.DataFrame(x, columns=["<b>$x$", "size", "noise"]).assign(town=town, price=price)
    table.to_csv(path := tmp_path_factory.mktemp("prices") / "prices.csv", index=False)
    rows = bd.read_features(path, target="price", categorical=["town"], scale=0.001)
    return bd.tune(rows, transforms=["learned", "additive"], measures="euclidean", votes="kriging")


def test_the_summary_names_the_main_columns(learned, cli, tmp_path):
    bd.save(learned, tmp_path / "m.zarr")
    named = ", ".join(
        f"{name} ({float(learned['importance'].sel(column=name)):.3f})"
        for name in ("<b>$x$", "size", "town")
    )
    line = f"Main columns, by what shuffling each costs in R²: {named}."
    assert line in cli("show", tmp_path / "m.zarr", code=0).out.splitlines()


@pytest.mark.parametrize("width", [1200, 390])
def test_the_page_of_a_learned_model_explains_its_columns(tab, learned, tmp_path, width):
    bd.report(learned, page := tmp_path / "model.html")
    tab.visit(page, width)
    assert tab.value("document.documentElement.scrollWidth") <= width
    assert tab.value("document.querySelectorAll('b').length") == 0
    titles = tab.value("[...document.querySelectorAll('h2')].map(each => each.innerText)")
    assert titles[2:4] == ["Which columns matter", "Some predictions explained"]
    bars, curves = figure_texts(page.read_text("utf-8"))[1:3]
    assert [text for text in bars if text in learned["column"]] == ["<b>$x$", "size", "town"]
    assert [text for text in curves if text in learned["column"]] == ["<b>$x$", "size"]
    assert "4000" in curves
    text = tab.value("document.querySelectorAll('section')[3].innerText")
    assert f"{learned['k'].values[learned['member_candidate']].sum()} rows" in text
    assert "some weights are negative" in text
    row = int(re.search(r"For row (\d+)", text)[1])
    cells = "[...document.querySelectorAll('td[data-heading=near]')].map(each => each.textContent)"
    assert tab.value(cells)[:5] == bd.neighbors(learned, row)["near"].tolist()


def test_a_curve_is_steep_where_the_target_jumps(learned, render):
    image = re.search(r'base64,([^"]+)" alt="Distance against', render(learned))[1]
    paths = ElementTree.fromstring(base64.b64decode(image)).findall(".//{*}path[@clip-path]")
    x, y = np.array(re.findall(r"[ML] (\S+) (\S+)", paths[0].get("d")), float).T
    x, y = 1000 + 4000 * (x - x[0]) / np.ptp(x), (y[0] - y) / np.ptp(y)
    assert np.diff(np.interp([2600, 3400], x, y))[0] > 0.5  # over a fifth of the range


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.drop_vars("importance"),
        lambda model: model.assign(importance=model["importance"] * np.nan),
        lambda model: model.assign(estimate_low=model["baseline"]),
    ],
    ids=["earlier", "wide", "chance"],
)
def test_importances_that_are_unknown_or_noise_are_not_shown(learned, render, change):
    assert not re.search("Which columns matter|Main columns", render(change(learned)))


def test_a_model_of_later_rows_counts_those_and_keeps_the_spelling_of_whole_classes(render):
    x = np.random.default_rng(0).normal(size=(100, 2))
    one = {"measures": "euclidean", "transforms": "none", "k": 3}
    html = render(bd.tune(x, label=1 + (x.sum(axis=1) > 0.5), time=np.arange(100), **one))
    assert "Each of the latest 50 rows was predicted from earlier ones" in html
    assert re.search(r"rows of &#39;[12]&#39;", html)
