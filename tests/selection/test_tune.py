"""What `tune` tries, how it scores and picks, and what it stores."""

import hooks
import naive
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import bregdask as bd

X, Y = naive.mixed_units(120)
FEATURES = bd.as_features(X, Y)
FEW = {
    "measures": ["euclidean", "cosine"],
    "transforms": ["none", "standard", "relevance"],
    "k": [1, 4, 9],
}


def winner_of(model):
    return candidates(model).iloc[int(model["chosen"]), :4].to_dict()


def candidates(model):
    return model[
        ["transform", "measure", "vote", "k", "accuracy", "brier", "scored_rows"]
    ].to_pandas()


@pytest.fixture(scope="module")
def model():
    return bd.tune(FEATURES)


@pytest.fixture
def early_halving():
    with hooks.early_halving():
        yield


@pytest.mark.parametrize("groups", [None, np.arange(120) // 8])
@pytest.mark.parametrize("score", ["accuracy", "balanced-accuracy"])
@pytest.mark.slow
def test_every_candidate_is_scored_as_a_naive_leave_one_out_would(groups, score):
    with hooks.calls("folds") as dealt:
        model = bd.tune(bd.as_features(X, Y, groups=groups), score=score, seed=3, **FEW)
    folds, rule_of_votes = dealt[0][1], {"sizes": np.bincount(Y), "balanced": score != "accuracy"}
    assert groups is None or (folds.reshape(-1, 8) == folds[::8, None]).all()
    weights, briers = None if score == "accuracy" else 1 / np.bincount(Y)[Y], []
    for (name, measure), rules in candidates(model).groupby(["transform", "measure"], sort=False):
        lists = naive.left_out(name, X, Y, folds, groups, measure)
        for rule in rules.itertuples():
            votes = [
                naive.shares(Y[order], d, rule.k, rule.vote, **rule_of_votes) for order, d in lists
            ]
            shares = np.array([[each.get(c, 0) for c in range(3)] for each in votes])
            briers.append(np.average(((shares - np.eye(3)[Y]) ** 2).sum(axis=1), weights=weights))
            predicted = list(map(naive.winner, votes))
            assert rule.accuracy == pytest.approx(np.mean(predicted == Y))
            if rule.Index == model["chosen"]:
                assert model["predicted"].values.tolist() == predicted
    np.testing.assert_allclose(model["brier"], briers, atol=1e-6)
    assert model["chosen"] == np.argmin(briers)
    assert len(briers) == 3 * 3 * (3 + 4)


def test_the_default_search_finds_that_the_units_differ(model):
    tried = candidates(model)
    assert set(tried["transform"]) == {"none", "learned", "additive", *naive.TRANSFORMS}
    assert {"manhattan", "angle-modified-entropy", "angle-tv", "whitened-cosine"} <= set(
        tried["measure"]
    )
    assert set(tried["vote"]) == {"kriging", *naive.VOTES}
    assert model["estimate_low"] < model["estimate"] < model["estimate_high"]
    assert model["step_score"][0] < 0.5 < 0.7 < model["estimate"]


def test_each_step_is_the_score_of_a_candidate(model):
    best, tried = (
        winner_of(model),
        candidates(model).set_index(["transform", "measure", "vote", "k"]),
    )
    choices = {"transform": "none", "measure": "euclidean", "vote": "uniform", "k": 1}
    steps = model["step_score"].to_series()
    assert steps.pop("blend") == pytest.approx(model["blend_score"].item())
    for step, score in steps.items():
        choices |= {step: best[step]} if step != "none" else {}
        assert score == pytest.approx(tried.loc[tuple(choices.values()), "accuracy"])


def test_measures_that_the_data_does_not_allow_are_left_out_with_a_reason(model):
    assert "is negative" in model.left_out["hellinger"]
    assert not {"hellinger", "angle-entropy"} & set(model["measure"].values)


def test_no_pairing_is_tried_that_a_new_row_could_make_undefined():
    histograms = bd.as_features(np.abs(X), Y)
    for options in ({}, {"measures": ["hellinger", "angle-entropy", "cosine"]}):
        tried = candidates(bd.tune(histograms, k=1, **options))
        pairings = set(zip(tried["transform"], tried["measure"], strict=True))
        assert {
            ("none", "hellinger"),
            ("none", "angle-entropy"),
            ("standard", "cosine"),
        } <= pairings
        assert not {("range", m) for m in ("hellinger", "angle-entropy", "cosine")} & pairings
        assert not {("standard", "hellinger"), ("rank", "angle-entropy")} & pairings


def test_one_value_of_each_is_that_model_and_its_estimate_needs_no_correction():
    options = {"transform": "within-class", "vote": "linear", "k": 7}
    with hooks.calls("folds") as dealt:
        model = bd.tune(
            FEATURES, measures="manhattan", transforms="within-class", votes="linear", k=7
        )
    assert winner_of(model) == options | {"measure": "manhattan"}
    assert model.sizes["candidate"] == 1
    with hooks.folds_fixed(dealt[0][1]):
        expected = bd.evaluate(FEATURES, "manhattan", **options).isel(measure=0)
    assert model["estimate"].item() == pytest.approx(expected["accuracy"].item())
    np.testing.assert_array_equal(model["predicted"], expected["predicted"])
    whole = bd.nearest_neighbors(FEATURES, "manhattan", 5, transform="within-class")
    np.testing.assert_array_equal(model["neighbor"], whole["neighbor"])


def test_groups_keep_near_copies_from_flattering_the_estimate():
    random = np.random.default_rng(0)
    groups = np.arange(160) // 4
    x, y = random.normal(size=(40, 6))[groups] + random.normal(0, 0.01, (160, 6)), groups % 2
    assert bd.tune(bd.as_features(x, y), copies="count", **FEW)["estimate"] > 0.95
    honest = bd.tune(bd.as_features(x, y, groups=groups), copies="count", **FEW)
    assert honest["estimate_low"] < 0.5 < honest["estimate_high"]
    assert honest["estimate_high"] - honest["estimate_low"] > 0.25  # there are 40 units, not 160


@pytest.mark.parametrize("halved", [False, True])
@pytest.mark.slow
def test_blocks_and_chunks_change_nothing(halved, request):
    if halved:
        request.getfixturevalue("early_halving")
    in_blocks = bd.tune(FEATURES.chunk(sample=50), block_rows=70, **FEW)
    xr.testing.assert_identical(in_blocks, bd.tune(FEATURES, **FEW))


@pytest.mark.slow
def test_a_cluster_of_processes_gives_the_same_model_and_predictions(early_halving, tmp_path):
    expected = bd.tune(FEATURES, **FEW)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster):
        for rows in (None, 70):
            model = bd.tune(FEATURES, block_rows=rows, out=tmp_path / f"{rows}", **FEW)
            xr.testing.assert_equal(model.compute(), expected)
        predictions = bd.predict(tmp_path / "70", X[:9] + 0.1)
    xr.testing.assert_equal(predictions, bd.predict(expected, X[:9] + 0.1))


@pytest.mark.slow
def test_halving_drops_the_losers_and_its_rows_do_not_judge_the_winner(early_halving):
    x, y = naive.mixed_units(500)
    with hooks.calls("estimate") as estimates, hooks.calls("folds") as dealt:
        model = bd.tune(bd.as_features(x, y), transforms=["none", *naive.TRANSFORMS], k=[1, 9])
    tried = candidates(model)
    finalists = tried[tried["scored_rows"] == 500]
    assert set(tried["scored_rows"]) == {20, 80, 500}
    assert model["chosen"].item() == finalists["brier"].idxmin()
    assert len(finalists.groupby(["transform", "measure"])) <= 3
    assert tried.query("transform == 'none' and measure == 'euclidean'")["scored_rows"].max() < 500
    assert estimates[0][0][3].sum() == 420
    winner = {"measures" if n == "measure" else n: v for n, v in winner_of(model).items()}
    with hooks.folds_fixed(dealt[0][1]):
        plain = bd.evaluate(bd.as_features(x, y), **winner)
    assert plain["accuracy"].item() == pytest.approx(model["accuracy"][model["chosen"]].item())


@pytest.mark.parametrize("block_rows", [None, 70])
@pytest.mark.slow
def test_an_interrupted_search_resumes_without_repeating_work(block_rows, early_halving, tmp_path):
    options = FEW | {"block_rows": block_rows, "transforms": ["none", "rank"]}
    with hooks.Saves() as saved:
        expected, whole = bd.tune(FEATURES, out=tmp_path / "whole", **options), list(saved)
        saved.clear()
        saved.stop_after = len(whole) // 2
        with pytest.raises(KeyboardInterrupt):
            bd.tune(FEATURES, out=tmp_path / "r", **options)
        xr.testing.assert_equal(bd.tune(FEATURES, out=tmp_path / "r", **options), expected)
    assert saved == whole


def test_a_test_set_is_scored_and_has_no_part_in_the_choice():
    test = bd.as_features(*naive.mixed_units(80, seed=1))
    model = bd.tune(FEATURES, test=test, **FEW)
    tested = ["test_accuracy", "test_balanced_accuracy", "test_rows"]
    tested += ["test_copied_rows", "test_accuracy_without_copies"]
    tested += ["test_log_loss", "test_covered"]
    xr.testing.assert_equal(model.drop_vars(tested), bd.tune(FEATURES, **FEW))
    assert model["test_accuracy"] == (bd.predict(model, test)["predicted"] == test["label"]).mean()
    assert model["test_rows"] == 80


def test_changed_labels_have_the_lowest_quality_and_few_rows_tie():
    random = np.random.default_rng(0)
    y = random.integers(3, size=300)
    x = random.normal(size=(300, 3)) + 8 * np.eye(3)[y]
    y[:12] = (y[:12] + 1) % 3
    quality = bd.tune(bd.as_features(x, y), **FEW)["label_quality"].values
    assert set(np.argsort(quality)[:12]) == set(range(12))
    assert 0 <= quality.min() < quality.max() <= 1
    assert len(set(quality)) == 300


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([[0.0], [1.0]], "ab"),
        ([[1, 1]] * 6, "aaabbb"),
        (np.eye(7), "abcdefg"),
        (np.arange(12)[:, None] * 1e200, "aaaaaabbbbbb"),
    ],
)
def test_degenerate_tables_still_give_a_model(x, y):
    model = bd.tune(bd.as_features(x, list(y)))
    assert 0 <= model["estimate_low"] <= model["estimate"] <= model["estimate_high"] <= 1
    found = bd.predict(model, x)
    assert set(found["predicted"].values) <= set(y)
    assert ((found["confidence"] >= 0) & (found["confidence"] <= 1)).all()


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (X, {}, "no labels"),
        (bd.as_features(X, 0 * Y), {}, "Every row is of the class 0"),
        (FEATURES, {"k": [3, 120]}, "only 119 other rows"),
        (FEATURES, {"k": 0}, "k cannot be 0"),
        (FEATURES, {"measures": "dot", "votes": "linear"}, "dot has no distance"),
        (
            FEATURES,
            FEW | {"measures": ["cosine", "hellinger"]},
            r"is negative.*\(under hellinger\)",
        ),
        (FEATURES, {"test": X}, "test set has no labels"),
        (FEATURES, {"test": bd.as_features(X[:, :3], Y)}, "has 3 features"),
        (FEATURES, {"measures": bd.Cost("own", np.sum, np.sign).angle}, "holds no code"),
    ],
)
def test_mistakes_are_refused(features, options, message):
    with pytest.raises(bd.InputError, match=message):
        bd.tune(features, **options)


def test_rows_that_a_named_measure_is_undefined_on_can_be_skipped():
    x = np.abs(X)
    x[3, 1], x[5, 0] = -1, np.nan
    model = bd.tune(
        bd.as_features(x, Y), **FEW | {"measures": ["cosine", "hellinger"], "invalid": "skip"}
    )
    assert sorted(model["skipped_row"].values) == [3, 5]
    np.testing.assert_array_equal(model["features"], np.delete(x, [3, 5], axis=0))
    assert "hellinger" in model["measure"].values
