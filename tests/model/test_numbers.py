"""Numbers as a target, from tune to the estimators."""

import naive
import numpy as np
import pandas as pd
import pytest
from command_line import cli
from scipy.spatial.distance import cdist
from sklearn import neighbors as theirs
from sklearn.metrics import mean_absolute_error, r2_score

import bregdask as bd
from bregdask.sklearn import KNeighborsRegressor, KNeighborsRegressorCV


def noisy(rows, seed):
    """The noise is ten times as large where the second feature is positive."""
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, (rows, 3))
    return x, 100 * x[:, 0] - 500 + random.normal(size=rows) * np.where(x[:, 1] > 0, 50, 5)


(X, Y), (NEW, TRUTH) = noisy(1500, 0), noisy(3000, 1)
PLAIN = {"measures": "euclidean", "transforms": "none"}
SMALL = bd.as_features(X[:200], target=Y[:200])


@pytest.fixture(scope="module")
def model():
    return bd.tune(bd.as_features(X, target=Y), **PLAIN, test=bd.as_features(NEW, target=TRUTH))


def left_out(k, vote, score):
    fitted = theirs.KNeighborsRegressor(k, weights=vote).fit(X[:200], Y[:200])
    if score == "r2":
        return fitted.predict(None)
    distances, near = fitted.kneighbors()
    if vote == "uniform":
        return np.median(Y[near], axis=1)
    return np.quantile(Y[near], 0.5, axis=1, weights=1 / distances, method="inverted_cdf")


def test_mae_beats_the_median_on_a_skewed_target():
    skewed = [np.exp(x[:, 0] + 2 * np.random.default_rng(0).normal(size=len(x))) for x in (X, NEW)]
    model = bd.tune(X, target=skewed[0], **PLAIN, score="mae")
    errors = abs(bd.predict(model, NEW)["predicted"] - skewed[1])
    assert errors.mean() < abs(np.median(skewed[0]) - skewed[1]).mean()


def test_intervals_allow_for_the_winners_luck_and_few_rows_get_a_warning(tmp_path):
    model = bd.tune(X[:20], target=Y[:20], transforms=["none", "rank"], out=tmp_path / "m.zarr")
    winner = {n: model[n].values[model["chosen"]] for n in ("transform", "measure", "vote", "k")}
    alone = bd.tune(X[:20], target=Y[:20], **{n + "s" * (n != "k"): v for n, v in winner.items()})
    wider = np.sqrt((1 - model["estimate"]) / (1 - r2_score(Y[:20], model["predicted"])))
    assert wider > 1.05
    np.testing.assert_allclose(model["conformal_score"], alone["conformal_score"] * wider, 0.03)
    assert "With under 30 rows" in "".join(cli("show", tmp_path / "m.zarr")[1:])


@pytest.mark.parametrize(("score", "peer"), [("r2", r2_score), ("mae", mean_absolute_error)])
def test_each_candidate_has_its_leave_one_out_score(score, peer):
    model = bd.tune(SMALL, **PLAIN, votes=["uniform", "distance"], k=[1, 4, 9], score=score)
    expected = [
        peer(Y[:200], left_out(k, vote, score))
        for vote in ("uniform", "distance")
        for k in (1, 4, 9)
    ]
    np.testing.assert_allclose(model["candidate_score"], expected, rtol=1e-5)
    assert model["chosen"] == (np.argmax if score == "r2" else np.argmin)(expected)
    constant = np.full(200, Y[:200].mean() if score == "r2" else np.median(Y[:200]))
    assert model["baseline"] == pytest.approx(peer(Y[:200], constant))
    assert model["estimate"] == pytest.approx(expected[int(model["chosen"])], rel=0.05)


@pytest.mark.parametrize("vote", naive.VOTES)
def test_a_prediction_is_the_sum_of_its_weighted_neighbours(vote):
    found = bd.predict(bd.tune(SMALL, **PLAIN, votes=vote, k=4), NEW[:30], block_rows=64)
    orders, distances = naive.ranked(NEW[:30], X[:200])
    shares = [naive.shares(o, d, 4, vote) for o, d in zip(orders, distances, strict=True)]
    np.testing.assert_allclose(found["weight"], [list(each.values()) for each in shares])
    summed = (found["weight"] * found["gallery_target"].values[found["neighbor"]]).sum("rank")
    np.testing.assert_allclose(found["predicted"], summed)


@pytest.mark.parametrize(("rows", "within"), [(400, 1e-9), (9000, 0.01)], ids=["exact", "binned"])
def test_the_rows_of_a_tie_share_its_places(rows, within):
    random = np.random.default_rng(0)
    x, y = random.integers(4, size=(rows, 2)) * 1.0, random.normal(size=rows)
    x[:3], queries = [[0.1, 0], [0.2, 0], [0.2, 0]], np.array([[0.12, 0], [1.5, 2], [3, 3]])
    distances = cdist(queries, x)
    last = np.sort(distances)[:, 4:5]
    nearer, tied = distances < last, distances == last
    places = nearer + tied * (5 - nearer.sum(1, keepdims=True)) / tied.sum(1, keepdims=True)
    found = KNeighborsRegressor().fit(x, y).predict(queries)
    np.testing.assert_allclose(found, places @ y / 5, atol=within / np.sqrt(rows))


def test_the_estimate_holds_on_new_rows(model):
    tested = r2_score(TRUTH, bd.predict(model, NEW)["predicted"])
    assert model["test_r2"] == pytest.approx(tested)
    assert model["estimate_low"] < tested < model["estimate_high"] < tested + 0.08


def test_a_random_target_is_not_taken_for_a_signal():
    random, few = np.random.default_rng(0), {"transforms": ["none", "relevance"], "k": [9, 19, 37]}
    models = [
        bd.tune(bd.as_features(random.normal(size=(80, 30)), target=random.normal(size=80)), **few)
        for _ in range(4)
    ]
    assert np.mean([each["estimate"] for each in models]) < 0.01


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_and_follow_the_neighbours(model, coverage):
    found = bd.predict(model, bd.as_features(NEW, target=TRUTH), coverage=coverage)
    inside = (found["low"].values <= TRUTH) & (found["high"].values >= TRUTH)
    assert found["covered"] == inside.mean() == pytest.approx(coverage, abs=0.035)
    width, loud, quiet = (found["high"] - found["low"]).values, NEW[:, 1] > 0.3, NEW[:, 1] < -0.3
    assert width[loud].mean() > 3 * width[quiet].mean()
    assert inside[loud].mean() == pytest.approx(coverage, abs=0.07)
    far = bd.predict(model, [[0, -40, 0]], coverage=coverage)
    assert far["high"] - far["low"] > 3 * Y.std()


def test_copies_are_left_out_together_and_the_order_has_no_say():
    order = np.random.default_rng(0).permutation(600) % 200
    thrice = bd.tune(bd.as_features(X[order], target=Y[order]), **PLAIN, k=[1, 27])
    ordered = bd.tune(
        bd.as_features(X[np.sort(order)], target=Y[np.sort(order)]), **PLAIN, k=[1, 27]
    )
    assert thrice["estimate"] == pytest.approx(float(ordered["estimate"]))
    assert thrice["estimate"] < 0.75


def test_a_row_number_is_set_aside_only_if_the_rows_were_sorted_by_target():
    order, number = np.argsort(Y[:200]), np.arange(200)
    for target, aside in ((Y[order], 1), (np.sin(number / 30) + X[:200, 2] / 50, 0)):
        model = bd.tune(bd.as_features(np.c_[X[order], number], target=target), **PLAIN, k=5)
        assert len(model.attrs.get("set_aside", [])) == aside


def test_halving_finds_the_transform_that_reads_the_target():
    x, y = noisy(8000, 2)
    x = np.c_[x, np.random.default_rng(0).normal(size=(8000, 5))]
    few = {"measures": ["euclidean", "cosine"], "transforms": ["none", "relevance"], "k": 27}
    model = bd.tune(bd.as_features(x, target=y), votes="uniform", **few)
    assert model["transform"].values[model["chosen"]] == "relevance"
    assert model["scored_rows"].min() < 8000
    best = r2_score(y, 100 * x[:, 0] - 500)
    assert best - 0.03 < model["estimate"] < best


def test_errors_are_the_rows_outside_their_intervals(model):
    truth = np.r_[np.nan, TRUTH[1] + 1e4, TRUTH[2:300]]
    found = bd.predict(model, bd.as_features(NEW[:300]).assign(target=("sample", truth)))
    listed = bd.errors(found)
    outside = np.flatnonzero((truth < found["low"].values) | (truth > found["high"].values))
    assert (sorted(listed["sample"]), listed["sample"][0]) == (outside.tolist(), 1)
    np.testing.assert_allclose(listed["error"], listed["predicted"] - truth[listed["sample"]])
    assert found["mae"] == pytest.approx(mean_absolute_error(truth[1:], found["predicted"][1:]))
    assert bd.errors(model).attrs["total"] == pytest.approx(150, abs=2)
    with pytest.raises(bd.InputError, match="came without targets"):
        bd.errors(bd.predict(model, NEW[:5]))


def test_the_command_line_from_a_table_to_a_trend(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(X[:300], columns=list("abc")).assign(price=Y[:300].round(2))
    table[:200].to_csv("houses.csv", index=False)
    line = "tune houses.csv --measure euclidean --transform none --no-prefect --out m.zarr"
    assert "give --target price in place" in cli(f"{line} --label price", code=2).err
    assert "--score r2 or --score mae" in cli(f"{line} --target price --score accuracy", code=2).err
    assert "always answering the mean gives 0.000" in cli(f"{line} --target price", code=0).out
    assert "is up to date" in "".join(cli(f"{line} --target price --score r2", code=0)[1:])
    for night, more in enumerate([0, 300]):
        table[200:].assign(price=table["price"] + more).to_csv("new.csv", index=False)
        printed = cli(f"predict m.zarr new.csv --no-prefect --out nights/{night}.zarr", code=0).out
        assert "On 100 rows with a target" in printed
    assert bd.trend("nights", out="trend.png")["changed"].tolist() == ["", "mae"]
    assert "mean error" in cli("trend nights", code=0).out
    assert bd.runs(".")["r2"][0] == bd.open_result("m.zarr")["estimate"]
    cli("export nights/0.zarr --out p.csv", code=0)
    assert list(pd.read_csv("p.csv")) == [
        "sample",
        "predicted",
        "low",
        "high",
        "novelty",
        "nearest",
    ]
    near = bd.neighbors("nights/0.zarr", 0)
    assert near["weight"] @ near["neighbor_target"] == pytest.approx(
        pd.read_csv("p.csv")["predicted"][0]
    )
    bd.report("nights/1.zarr", "night.html")
    assert "lie outside their intervals" in (tmp_path / "night.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("answers", "options", "message"),
    [
        ({"target": np.ones(200)}, {}, "is 1 in every row"),
        ({"target": Y[:200] * 1e200}, {}, "row 0: the target is -"),
        ({"target": Y[:200]}, {"score": "mae", "fail_below": 0.5}, "higher is better"),
        ({"target": Y[:200]}, {"test": NEW}, "test set has no target"),
        ({"labels": Y[:200] > -500}, {"score": "r2"}, "does not suit labels"),
        ({"labels": Y[:200]}, {}, "look like a quantity: 200 different numbers"),
        ({"labels": [f"${-9 * y:,.0f}" for y in Y[:200]]}, {}, "give target= in place"),
    ],
)
def test_what_cannot_be_tuned(answers, options, message):
    with pytest.raises(bd.InputError, match=message):
        bd.tune(bd.as_features(X[:200], **answers), **PLAIN, **options)


def test_numbered_classes_are_no_quantity():
    numbers = np.arange(200) * 2 // 3
    for labels, exact in ((numbers, False), (numbers * 1.5, True)):
        model = bd.tune(bd.as_features(X[:200], labels, exact_labels=exact), **PLAIN, k=1)
        assert model.attrs["classes"] == 133


@pytest.mark.parametrize("vote", ["uniform", "distance"])
@pytest.mark.parametrize("queries", [NEW[:50], None], ids=["queries", "leave-one-out"])
def test_the_regressor_agrees_with_scikit_learn(vote, queries):
    peer = theirs.KNeighborsRegressor(weights=vote).fit(X, Y)
    ours = KNeighborsRegressor(vote=vote).fit(X, Y)
    np.testing.assert_allclose(ours.predict(queries), peer.predict(queries))


def test_the_tuned_regressor_is_tune_and_predict():
    search = KNeighborsRegressorCV(measures="manhattan", preprocessing="relevance", scoring="mae")
    found = bd.predict(search.fit(X[:200], Y[:200]).model_, NEW[:300], coverage=0.8)
    np.testing.assert_allclose(search.predict(NEW[:300]), found["predicted"])
    np.testing.assert_allclose(search.predict_interval(NEW[:300], 0.8).T, [found.low, found.high])
