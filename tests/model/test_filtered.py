"""Models under `same` and `time`: their scores, their predictions, and rows with no neighbour."""

import hooks
import naive
import numpy as np
import pandas as pd
import pytest
import shapes
import xarray as xr
from command_line import cli
from filtered import Rows

import bregdask as bd
from bregdask.sklearn import load

PLAIN = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "copies": "count"}


def houses(rows, seed=0, first_day=0):
    """Prices depend on the area, and rise with time."""
    random = np.random.default_rng(seed)
    area, size = np.minimum(random.zipf(1.7, rows), 30), random.uniform(40, 200, rows)
    days = first_day + random.integers(700, size=rows)
    return pd.DataFrame(
        {
            "size": size.round(1),
            "garden": random.uniform(0, 50, rows).round(5),
            "area": [f"area {each}" for each in area],
            "sold": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D"),
            "price": (size * (2 + area % 3) + days / 20 + random.normal(0, 9, rows)).round(),
        }
    )


def block_starts(times):
    """For each row, the first time of its block: the earlier half, or a tenth of the rows."""
    ordered = np.sort(times)
    starts = ordered[[len(times) * tenth // 10 for tenth in (0, 5, 6, 7, 8, 9)]]
    return starts[np.searchsorted(starts, times, "right") - 1]


@pytest.mark.parametrize("how", [{}, {"block_rows": 60}])
@pytest.mark.parametrize("mix", ["same", "time", "same time groups"])
def test_candidates_are_scored_from_allowed_rows_before_each_block_with_whole_ties(mix, how):
    random = np.random.default_rng(3)
    rows = Rows.drawn(random, shapes.small_integers(random, 200, 2), mix)
    rows.roles.update({"time": random.integers(50, size=200)} if "time" in mix else {})
    model = bd.tune(rows.features(), **PLAIN, k=[1, 4], **how)
    barred, scored = rows.barred(), np.ones(200, bool)
    if "time" in mix:
        starts = block_starts(rows.roles["time"])
        barred, scored = barred | (rows.roles["time"] >= starts[:, None]), starts > starts.min()
    sizes, lists = np.bincount(rows.labels), naive.ranked(rows.x, rows.x, barred=barred)
    for k, accuracy, score in zip((1, 4), model["accuracy"], model["candidate_score"], strict=True):
        said = [
            naive.winner(naive.shares(rows.labels[order], d, k, "uniform", sizes=sizes))
            if len(order)
            else sizes.argmax()
            for order, d in zip(*lists, strict=True)
        ]
        expected = (said == rows.labels)[scored].mean()
        assert (accuracy, score) == pytest.approx((expected, expected), abs=1e-6)
    np.testing.assert_array_equal(np.isnan(model["confidence"]), barred.all(axis=1))
    assert not set(bd.errors(model, limit=None)["sample"]) & set(np.flatnonzero(barred.all(axis=1)))


@pytest.mark.parametrize("transform", ["relevance", "within-class"])
def test_a_transform_that_reads_labels_is_fitted_on_the_rows_before_each_block(transform):
    (x, labels), times = naive.mixed_units(200), np.random.default_rng(0).permutation(200)
    features = bd.as_features(x, labels, time=times)
    model = bd.tune(features, **PLAIN | {"transforms": transform}, k=1)
    evaluated = bd.evaluate(features, "euclidean", transform=transform)["neighbor"][0, :, 0].values
    for start in range(100, 200, 20):
        block, past = (start <= times) & (times < start + 20), times < start
        z = naive.transformed(transform, x[past], labels[past], x)
        nearest = [order[0] for order in naive.ranked(z[block], z[past])[0]]
        np.testing.assert_array_equal(model["predicted"][block], labels[past][nearest])
    for start, stop in ((0, 33), (33, 66), (166, 200)):  # An evaluation has six blocks.
        block, past = (max(start, 1) <= times) & (times < stop), times < (start or 200)
        z = naive.transformed(transform if start else "standard", x[past], labels[past], x)
        orders, _ = naive.ranked(z[block], z, barred=times >= times[block, None])
        np.testing.assert_array_equal(evaluated[block], [order[0] for order in orders])


def test_the_estimate_holds_for_later_rows_where_leaving_one_out_flatters():
    """Each run of ten rows is alike, and shares a shock that no later row does."""
    random = np.random.default_rng(0)
    runs = np.arange(3000) // 10
    x = random.normal(size=(300, 3))[runs] + 0.15 * random.normal(size=(3000, 3))
    y = x[:, 0] + random.normal(size=300)[runs]
    how = {"measures": "euclidean", "transforms": "none", "copies": "count"}
    later = bd.as_features(x[2000:], target=y[2000:])
    timed, plain = (
        bd.tune(x[:2000], target=y[:2000], time=time, test=later, **how)
        for time in (np.arange(2000), None)
    )
    assert (
        abs(timed["estimate"] - timed["test_r2"]) < 0.1 < plain["estimate"] - plain["test_r2"] - 0.3
    )
    assert abs(timed["test_covered"] - 0.9) < 0.05


@pytest.mark.parametrize("times", [2, 3, 1000])
@pytest.mark.parametrize("grouped", [False, True])
def test_halving_leaves_rows_for_the_estimate(times, grouped):
    x, labels = naive.mixed_units(300)
    roles = {"time": np.arange(300) % times, "group": np.arange(300) % 31 if grouped else None}
    with hooks.early_halving():
        model = bd.tune(
            x,
            label=labels,
            measures=["euclidean", "manhattan"],
            transforms=["standard", "relevance"],
            k=5,
            **roles,
        )
    assert 0.6 < model["estimate_low"] < model["estimate"] < model["estimate_high"] <= 1


@pytest.mark.parametrize("score", ["accuracy", "balanced-accuracy", "log-loss"])
def test_a_row_without_neighbours_gets_the_shares_of_the_classes(score):
    x, labels = np.arange(100.0)[:, None] ** [1, 0.5], np.repeat(list("abc"), [5, 70, 25])
    roles = {"same": np.arange(100) % 3, "time": np.arange(100)}  # Class a is only in the past.
    model = bd.tune(x, label=labels, **roles, **PLAIN, k=3, score=score)
    assert np.isfinite([model["estimate"], model["baseline"]]).all()
    found = bd.predict(model, bd.as_features(x[[90] * 4], same=[9, 0, 0, 0], time=[99, 0, 1, 99]))
    np.testing.assert_array_equal(
        found["neighbor"], [[-1] * 3, [-1] * 3, [0, -1, -1], [90, 93, 87]]
    )
    np.testing.assert_array_equal(np.isnan(found["score"]), found["neighbor"] < 0)
    np.testing.assert_array_equal(found["weight"] == 0, found["neighbor"] < 0)
    assert found["predicted"].values.tolist() == list("bbac")
    np.testing.assert_allclose(found["probability"][:2], [[0.05, 0.7, 0.25]] * 2)
    assert found["plausible"].values[:2].tolist() == [[False, True, True]] * 2


def test_the_five_comparable_houses_in_the_same_area_that_were_sold_earlier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known, new = houses(300), houses(40, 1, first_day=300)
    new.loc[0, "area"] = "elsewhere"
    known.to_csv("sales.csv", index=False, date_format="%d/%m/%Y")
    new.to_parquet("new.parquet")
    fixed = "--measure euclidean --transform none --vote uniform -k 5"
    tuned = cli(f"tune sales.csv --target price --same area --time sold {fixed} --out m", code=0)
    assert "On later rows, expect" in tuned.out
    said = cli("predict m new.parquet --out p", code=0).out
    found, columns = bd.open_result("p"), ["size", "garden"]
    barred = new[["area"]].to_numpy() != known["area"].to_numpy()
    barred |= new[["sold"]].to_numpy() <= known["sold"].to_numpy()
    orders, _ = naive.ranked(new[columns], known[columns], barred=barred)
    padded = [[*order, *[-1] * 5][:5] for order in orders]
    np.testing.assert_array_equal(found["neighbor"], padded)
    means = [known["price"][order[:5] if len(order) else slice(None)].mean() for order in orders]
    np.testing.assert_allclose(found["predicted"], means)
    assert ((found["low"] < means) & (means < found["high"])).all()
    assert f"no neighbour is left for {barred.all(axis=1).sum()} row" in " ".join(said.split())
    xr.testing.assert_equal(bd.predict("m", new)["predicted"], found["predicted"])
    for command in (
        "report m --out m.html",
        "report p --out p.html",
        "errors m",
        "errors p",
        "export p --out p.csv",
        "show m",
    ):
        assert "nan" not in cli(command, code=0).out.lower().split()
    assert "Strategy" in cli("predict m new.parquet --out q --dry-run", code=0).out


def test_rows_without_a_time_come_after_all_and_use_the_models_index():
    known, new = houses(400).drop(columns="area"), houses(3, 1).drop(columns="area")
    with hooks.index_for_any_model():
        model = bd.tune(known, target="price", time="sold", **PLAIN, k=3)
    far = pd.DataFrame({"size": [1e4], "garden": [1e4]})
    found = bd.predict(model, pd.concat([new[["size", "garden"]], far]), strategy="stored-cells")
    orders, _ = naive.ranked(new[["size", "garden"]], known[["size", "garden"]])
    np.testing.assert_array_equal(found["neighbor"][:3], [order[:3] for order in orders])
    assert found["novelty"][3] == 1
    early = bd.predict(model, new)["neighbor"].values
    assert (known["sold"].to_numpy()[early] < new[["sold"]].to_numpy()).all()


@pytest.mark.parametrize("how", [{}, {"block_rows": 100}])
def test_a_learned_cost_and_kriging_keep_to_the_filters_also_in_a_loaded_model(how):
    known, new = houses(300), houses(60, 1, first_day=300)
    new.loc[0, "area"] = "elsewhere"
    with hooks.small_parts():
        fixed = {"transforms": "learned", "votes": "kriging", "k": 8}
        model = bd.tune(known, target="price", same="area", time="sold", **fixed, **how)
    found = bd.predict(model, new)
    row, rank = np.nonzero(found["neighbor"].values >= 0)
    ours, theirs = new.iloc[row], known.iloc[found["neighbor"].values[row, rank]]
    assert (ours["area"].to_numpy() == theirs["area"].to_numpy()).all()
    assert (ours["sold"].to_numpy() > theirs["sold"].to_numpy()).all()
    assert found["predicted"][0] == pytest.approx(known["price"].mean())
    assert model["estimate_low"] - 0.1 < found["r2"] < model["estimate_high"] + 0.1
    assert model["importance"].idxmax() == "size"
    np.testing.assert_array_equal(load(model).predict(new), found["predicted"])


@pytest.mark.parametrize(("answer", "few"), [("target", 0), ("label", 0), ("label", 1000)])
def test_an_update_starts_a_block_of_time_for_later_rows_or_cuts_few_rows_again(answer, few):
    rows = pd.concat([houses(200), houses(5, 1), houses(15, 2, 700)], ignore_index=True)
    rows["sold"] += pd.to_timedelta(rows.index, "s")
    rows["price"] = rows["price"] if answer == "target" else rows["price"] > 400
    model = bd.tune(rows[:200], **{answer: "price"}, same="area", time="sold", **PLAIN, k=3)
    with hooks.patched({"_selection.update.renewal._FEW_ROWS": few}):
        updated = bd.update(model, rows[200:])
    times = rows["sold"].to_numpy()
    starts = np.r_[times.min(), np.unique(block_starts(times[:200]))[1:], times[205:].min()]
    starts = np.unique(block_starts(times)) if few else starts
    barred = times >= starts[np.searchsorted(starts, times, "right") - 1, None]
    barred |= rows[["area"]].to_numpy() != rows["area"].to_numpy()
    orders, _ = naive.ranked(*[rows[["size", "garden"]]] * 2, barred=barred)
    np.testing.assert_array_equal(updated["neighbor"], [[*o, *[-1] * 5][:5] for o in orders])
    assert abs(updated["estimate"] - model["estimate"]) < 0.1


def test_a_hold_out_is_the_latest_rows():
    x, labels = naive.mixed_units(100)
    times = np.random.default_rng(0).permutation(100)
    result = bd.evaluate(bd.as_features(x, labels), "euclidean", time=times, holdout=0.2)
    np.testing.assert_array_equal(result["sample"], np.flatnonzero(times >= 80))


def test_what_cannot_work_is_refused():
    known = houses(60)
    how = {"target": "price", **PLAIN, "k": 2}
    model = bd.tune(known, same="area", time="sold", **how)
    with pytest.raises(bd.InputError, match="lacks the column 'area' of same="):
        bd.predict(model, known.drop(columns="area"))
    with pytest.raises(bd.InputError, match="must be all dates or all numbers"):
        bd.predict(model, known.assign(sold=3))
    with pytest.raises(bd.InputError, match="was read with same=, and the model without"):
        bd.predict(
            bd.tune(known, drop=["area", "sold"], **how),
            bd.as_features(known[["size", "garden"]], same=known["area"]),
        )
    with pytest.raises(bd.InputError, match="Every row has the same time"):
        bd.tune(known.assign(sold=1), time="sold", **how)
    with pytest.raises(bd.InputError, match="nothing can be scored"):
        bd.tune(known.assign(area=range(60)), same="area", **how)
    with pytest.raises(bd.InputError, match="in all the later rows"):
        bd.tune(known.assign(sold=range(60), price=np.arange(60).clip(0, 9)), time="sold", **how)
    with pytest.raises(bd.InputError, match="needs neighbours, not class means"):
        bd.evaluate(bd.as_features(np.eye(4), [0, 1] * 2, time=range(4)), classifier="nearest-mean")
