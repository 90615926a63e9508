"""Drift: found where rows have changed, named by column, and not found where they have not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats

import bregdask as bd

ONE = {"measures": "euclidean", "transforms": "standard", "votes": "uniform", "k": 5}
WORDS = ["soft", "tight", "blue", "warm", "short", "cheap", "lovely", "thin", "long", "plain"]


def table(rows, seed, start="2024-01-01", days=700):
    rng = np.random.default_rng(seed)
    frame = {
        "height": rng.normal(170, 10, rows),
        "gain": rng.lognormal(8, 0.5, rows) * (rng.random(rows) < 0.1),
        "rooms": rng.integers(1, 6, rows) / 10,
        "<town>": rng.choice(list("abcdefgh"), rows),
        "note": [" ".join(rng.choice(WORDS, 6)) for _ in range(rows)],
        "day": pd.Timestamp(start) + pd.to_timedelta(rng.integers(0, days, rows), "D"),
    }
    return pd.DataFrame(frame)


@pytest.fixture(scope="module")
def model():
    rows = table(1500, 0)
    return bd.tune(rows, label=rows["height"] > 170, **ONE)


def moved(found):
    return found["column"].values[found["column_change"].values != ""].tolist()


def test_the_rows_of_one_later_day_have_not_drifted(model):
    for seed in range(1, 9):
        found = bd.predict(model, table(400, seed, "2025-12-20", days=1), fail_on_drift=True)
        assert (bool(found["drift"]), moved(found)) == (False, [])
    assert set(found["column"].values) == {"height", "gain", "rooms", "<town>", "note"}


@pytest.mark.parametrize(
    ("column", "change", "how"),
    [
        ("height", lambda x: x / 2.54, "most values were 15"),
        ("height", lambda x: x.mask(x.index % 2 == 0), "most values were"),
        ("gain", lambda x: x * 2.5, "where it is not 0"),
        ("<town>", lambda x: x.replace("b", "a"), "and is in"),
        ("<town>", lambda x: x + "2", "an unknown category was in 0% of the rows, and is in 100%"),
        ("note", lambda x: "ganz andere Wörter", "other words"),
    ],
)
def test_the_column_that_changed_is_named(model, column, change, how):
    rows = table(600, 1)
    found = bd.predict(model, rows.assign(**{column: change(rows[column])}))
    assert found["drift"]
    assert found["drift_p"] < 0.01
    assert moved(found) == [column] == [found["column_drift"].idxmax()]
    assert how in found["column_change"].sel(column=column).item()


def test_the_tests_are_scipys():
    rng = np.random.default_rng(0)
    old, new = rng.poisson(9, 500), rng.poisson(12, 300)
    found = bd.predict(bd.tune(old[:, None], label=old > 9, **ONE), new[:, None])
    gap, error = stats.ks_2samp(old, new).statistic, np.sqrt(1 / 500 + 1 / 300)
    chance = stats.kstwobign.mean() * error
    assert found["column_drift"].item() == pytest.approx((gap - chance) / (1 - chance), abs=1e-4)
    assert found["drift_p"].item() / stats.kstwobign.sf(gap / error) == pytest.approx(2)  # tests

    counts = np.array([[100, 200, 200], [120, 90, 90]])
    old, new = (pd.DataFrame({"c": np.repeat(list("abc"), each)}) for each in counts)
    found = bd.predict(bd.tune(old, label=np.arange(500) % 2, copies="count", **ONE), new)
    assert found["drift_p"].item() / stats.chi2_contingency(counts).pvalue == pytest.approx(2)


def test_a_slight_shift_in_many_rows_and_rounding_are_no_drift():
    rng = np.random.default_rng(0)
    old, new = (np.column_stack([rng.normal(size=n), np.full(n, 0.1)]) for n in (5000, 6000))
    old = old[np.argsort(old[:, 0])].astype(np.float32)  # A sample must not be the first rows.
    found = bd.predict(bd.tune(old, label=old[:, 0] > 0, **ONE), new + np.array([0.15, 0]))
    assert (bool(found["drift"]), bool(found["drift_p"] < 0.01)) == (False, True)


def test_columns_that_no_longer_go_together_show_in_the_novelty():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 1)) + rng.normal(size=(900, 2)) / 10
    model = bd.tune(x[:600], label=x[:600, 0] > 0, **ONE)
    apart = x[600:] * [1, -1]
    assert moved(bd.predict(model, apart)) == []
    with pytest.raises(RuntimeError, match="farther from their neighbours"):
        bd.predict(model, apart, fail_on_drift=True)


def test_what_was_fitted_to_few_rows_does_not_make_others_drift():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(600, 60))).add_prefix("x")
    codes = pd.DataFrame({"code": [f"{n:08x}" for n in rng.integers(2**32, size=600)]})
    labels = np.arange(150) % 2
    for rows, text, transform in ((wide, [], "within-class"), (codes, ["code"], "none")):
        features = bd.as_features(rows[:150], labels, text=text)
        model = bd.tune(features, **ONE | {"transforms": transform})
        assert not bd.predict(model, rows[150:])["drift"]


def test_sparse_rows_are_judged_by_their_novelty():
    x = scipy.sparse.random_array((500, 300), density=0.05, rng=0, format="csr")
    model = bd.tune(bd.as_features(x[:400], np.arange(400) % 2), **ONE | {"transforms": "none"})
    assert [bool(bd.predict(model, x[400:] * n)["drift"]) for n in (1, 3)] == [False, True]


def test_too_few_rows_are_not_tested(model):
    found = bd.predict(model, table(9, 1).assign(height=0.0))
    assert (found["drift"], found["drift_p"], found["column_drift"].max()) == (False, 1, 0)


@pytest.mark.parametrize("out", ["p.zarr", "p.csv"])
def test_the_result_is_stored_before_drift_fails_it(model, out, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bd.save(model, "model.zarr")
    (rows := table(50, 1).assign(**{"<town>": "a"})).to_csv("new.csv", index=False)
    line = f"predict model.zarr new.csv --no-prefect --overwrite --out {out}"
    failed = cli(f"{line} --fail-on-drift", code=3)
    assert "--no-fail-on-drift" in failed.err
    assert "in '<town>' ('a' was in 1" in failed.out
    assert {path.name for path in Path().iterdir()} == {"model.zarr", "new.csv", out}
    assert "Warning: The rows have drifted" in cli(line, code=0).out
    with pytest.raises(RuntimeError, match="fail_on_drift=False"):
        bd.predict(model, rows, fail_on_drift=True, out=f"python-{out}")
    assert Path(f"python-{out}").exists()


def test_the_report_and_the_trend_name_the_column(model, tmp_path):
    bd.save(bd.predict(model, table(50, 1)), tmp_path / "a")
    bd.save(bd.predict(model, table(50, 1).assign(**{"<town>": "a"})), tmp_path / "b")
    found = bd.trend(tmp_path, out=tmp_path / "trend.png")
    assert found[["drift", "drifted"]].values.tolist() == [[False, ""], [True, "<town>"]]
    bd.report(tmp_path / "b", tmp_path / "b.html")
    page = (tmp_path / "b.html").read_text("utf-8").partition("Columns that drifted")[2]
    assert ">&lt;town&gt;</td>" in page


@pytest.mark.parametrize("noise", [0.3, 0])
def test_new_groups_or_copies_are_no_drift_and_their_other_units_are(noise):
    for seed in range(5):
        random, group = np.random.default_rng(seed), np.arange(1000) // 10
        x = 9 + random.normal(size=(100, 5))[group] + noise * random.normal(size=(1000, 5))
        model = bd.tune(x[:400], target=x[:400, 0], group=group[:400] if noise else None, **ONE)
        assert not bd.predict(model, x[400:])["drift"]
    assert moved(bd.predict(model, x[400:] * [1, 2.5, 1, 1, 1])) == ["#2"]
