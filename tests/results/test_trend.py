"""The trend over a folder of results, and its tests against those of statsmodels and SciPy."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar

import bregdask as bd
from bregdask._results.trend import significance

NAMES = np.array(["_a", "$\\b$", "[red]c"])


def rows(seed, count, shares=(1, 1, 1), spread=1.0):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(3, count, p=np.divide(shares, sum(shares)))
    return 3 * np.eye(3)[kinds] + spread * rng.normal(size=(count, 3)), NAMES[kinds]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Names run against the order of creation. Only each folder's last result is out of line."""
    root, (x, y) = tmp_path_factory.mktemp("results"), rows(0, 400)
    spoiled = np.concatenate([y[:330], np.roll(y[330:], 1)])
    grid = {"measures": "euclidean", "transforms": "none", "k": 5}
    for name, count, labels in (("z", 300, y), ("y", 330, y), ("x", 400, spoiled)):
        features = bd.as_features(x[:count], labels[:count])
        bd.save(bd.evaluate(features, ["euclidean", "cosine"]), root / "nightly" / name)
    model = bd.tune(bd.as_features(x, y), **grid)
    bd.save(model, root / "models" / "z")
    bd.save(bd.tune(bd.as_features(*rows(1, 300, spread=3)), **grid), root / "models" / "y")
    for name, new in (("z", rows(2, 300)), ("y", rows(5, 200)), ("x", rows(4, 300, (4, 1, 0), 2))):
        bd.save(bd.predict(model, new[0]), root / "inbox" / name)
    return root


def test_evaluations_come_in_order_of_creation_with_the_real_change_marked(root):
    found = bd.trend(root / "nightly")
    assert found["rows"].tolist() == [300, 300, 330, 330, 400, 400]
    assert found["changed"].tolist() == [""] * 4 + ["accuracy"] * 2
    assert set(found["classes"]) == {3}
    last = bd.open_result(root / "nightly" / "x")
    for name in ("measure", "accuracy", "accuracy_low", "accuracy_high"):
        assert found[name][4:].tolist() == last[name].values.tolist()
    assert found["accuracy_change"][4] == found["accuracy"][4] - found["accuracy"][2]


def test_each_folder_is_a_series_of_its_own_and_drift_shows_without_labels(root):
    found = bd.trend(root).set_index("kind")
    assert found.loc["model", "changed"].tolist() == ["", "accuracy"]
    assert found.loc["model", "accuracy"].iloc[0] == bd.open_result(root / "models/z")["estimate"]
    predictions = found.loc["predictions"]
    assert predictions["changed"].tolist()[:2] == ["", ""]
    assert {"shares", "novelty"} <= set(predictions["changed"].iloc[2].split(", "))
    last = bd.open_result(root / "inbox" / "x").load()
    assert predictions["share__a"].iloc[2] == np.mean(last["predicted"].values == "_a")
    assert predictions["novelty"].iloc[2] == pytest.approx(last["novelty"].mean())


def test_the_command_prints_each_format_and_draws(root, tmp_path, cli):
    def printed(*arguments, status=0):
        return "".join(cli("trend", *arguments, code=status)[1:])

    table = printed(root, "--out", tmp_path / "new" / "trend.png")
    assert "3 results changed beyond chance" in table
    assert "[red]c" in table
    assert Image.open(tmp_path / "new" / "trend.png").format == "PNG"
    assert len(json.loads(printed(root, "--format", "json"))) == 11
    assert printed(root, "--format", "csv").count("\n") == 12
    assert "ends in .png" in printed(root, "--out", tmp_path / "trend.pdf", status=2)
    assert printed(tmp_path) == "0 finished results.\n"
    assert "no finished result" in printed(tmp_path, "--out", tmp_path / "t.png", status=2)
    with mock.patch.object(Figure, "savefig", autospec=True) as saving:
        bd.trend(root / "inbox", out=tmp_path / "inbox.png")
    legend = saving.call_args.args[0].axes[0].get_legend()
    assert {text.get_text() for text in legend.texts} == {*NAMES, "beyond chance", "drift"}


def test_unfinished_and_damaged_results_are_left_out(tmp_path, caplog):
    features = bd.as_features(*rows(0, 30))
    for name in "abc":
        bd.save(bd.evaluate(features, "cosine"), tmp_path / name)
    bd.save(features, tmp_path / "d")
    metadata = tmp_path / "a" / "zarr.json"
    metadata.write_text(metadata.read_text().replace('"finished": true', '"finished": false'))
    (tmp_path / "b/predicted/c/0/0").unlink()
    found = bd.trend(tmp_path)
    assert [(Path(p).name, n) for p, n in found[["path", "classes"]].values] == [("c", 3), ("d", 3)]
    assert "is missing" in caplog.text


def test_accuracies_get_mcnemars_test_if_paired_and_that_of_proportions_if_not():
    rng = np.random.default_rng(0)
    old = pd.Series(rng.random(200) < 0.8)
    new = old ^ (rng.random(200) < 0.2)
    paired = mcnemar(pd.crosstab(old, new), exact=False).pvalue
    assert significance.of_accuracy(old, new[::-1]) == pytest.approx(paired)
    other = new[:90].set_axis(range(1000, 1090))
    apart = stats.chi2_contingency([[c.sum(), (~c).sum()] for c in (old, other)]).pvalue
    assert significance.of_accuracy(old, other) == pytest.approx(apart)


def test_chance_alone_is_seldom_marked():
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 41) ** 2
    appended, rare = [], []
    for _ in range(400):
        correct = pd.Series(rng.random(330) < 0.9)
        appended.append(significance.of_accuracy(correct[:300], correct))
        counts = [pd.Series(rng.multinomial(n, shares / shares.sum())) for n in (2000, 40)]
        rare.append(significance.of_shares(*(each[each > 0] for each in counts)))
    assert max(np.mean(np.less(p, 0.01)) for p in (appended, rare)) <= 0.02


def test_a_plot_replaces_a_plot_and_nothing_else(hostile, tmp_path):
    for _ in range(2):
        bd.trend(hostile.parent, out=tmp_path / "ours.png")
    (theirs := tmp_path / "photo.png").write_bytes(b"\x89PNG of mine")
    with pytest.raises(bd.InputError, match="left alone"):
        bd.trend(hostile.parent, out=theirs)
    assert theirs.read_bytes() == b"\x89PNG of mine"
