"""What `tune` makes of the learned distances: the blend, its estimate, importances and a limit."""

import hooks
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import r2_score

import bregdask as bd
from bregdask.sklearn import load

pytestmark = pytest.mark.slow

LEARNED = {"transforms": ["learned", "additive"], "votes": "kriging"}


def table(rows, seed=0):
    """Friedman's first function, with a category in place of one of its features."""
    random = np.random.default_rng(seed)
    x = pd.DataFrame(random.random((rows, 6)), columns=[*"abcd", "noise", "more noise"])
    kind = random.integers(3, size=rows)
    y = 10 * np.sin(np.pi * x.a * x.b) + 20 * (x.c - 0.5) ** 2 + 10 * x.d + 3 * kind
    return x.assign(kind=np.array([*"uvw"])[kind], y=y + random.normal(size=rows))


KNOWN, NEW = table(400), table(1000, 1)


@pytest.fixture(scope="module")
def model():
    return bd.tune(KNOWN, target="y")


def test_by_default_it_beats_boosted_trees_on_a_smooth_function_and_knows_its_score(model):
    old, new = (pd.get_dummies(rows.drop(columns="y")) for rows in (KNOWN, NEW))
    trees = HistGradientBoostingRegressor().fit(old, KNOWN["y"]).predict(new)
    found = r2_score(NEW["y"], bd.predict(model, NEW)["predicted"])
    assert found > r2_score(NEW["y"], trees) + 0.02
    assert model["estimate_low"] - 0.01 < found < model["estimate_high"] + 0.01


def test_an_importance_is_what_shuffling_the_column_costs_on_new_rows(model):
    estimator, rows = load(model), NEW.drop(columns="y")
    whole = r2_score(NEW["y"], estimator.predict(rows))
    for name, values in rows.items():
        shuffled = estimator.predict(rows.assign(**{name: np.roll(values, 1)}))
        fall = whole - r2_score(NEW["y"], shuffled)
        assert model["importance"].sel(column=name) == pytest.approx(fall, rel=0.3, abs=0.01)


def test_on_random_labels_the_estimate_is_chance_though_the_fit_has_learned_them():
    random = np.random.default_rng(0)
    sets = [bd.as_features(random.normal(size=(60, 60)), np.arange(60) % 2) for _ in range(5)]
    models = [bd.tune(features, k=9, **LEARNED) for features in sets]
    assert np.mean([model["estimate"] for model in models]) < 0.58
    nearest = np.array([model["neighbor"].values[:, 0] for model in models])
    assert np.mean(nearest % 2 == np.arange(60) % 2) > 0.65


def test_blocks_an_index_and_the_order_of_the_rows_change_no_prediction():
    model = bd.tune(KNOWN[:200], target="y", k=9, **LEARNED)
    with hooks.index_for_any_model(), hooks.small_chunks():
        other = bd.tune(KNOWN[:200][::-1], target="y", k=9, block_rows=70, **LEARNED)
        found = bd.predict(other, NEW[:3])
    assert "index_features" in other
    names = ["predicted", "low", "high", "weight"]
    xr.testing.assert_allclose(found[names], bd.predict(model, NEW[:3])[names])
    assert other["estimate"] == pytest.approx(model["estimate"].item())


def test_a_time_limit_keeps_the_usual_candidate_and_then_the_learned_ones(model):
    def pairings(model):
        return set(zip(model["transform"].values, model["measure"].values, strict=True))

    with hooks.threads(1):
        least, some = (bd.tune(KNOWN, target="y", time_limit=limit) for limit in (0.01, 6))
    assert pairings(least) == {("standard", "euclidean")}
    assert {("learned", "euclidean"), ("additive", "euclidean")} < pairings(some) < pairings(model)
    assert len(some.attrs["untried"]) == len(pairings(model) - pairings(some))
