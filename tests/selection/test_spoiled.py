"""Copies, oversampling and counters do not flatter the estimate."""

import numpy as np
import pandas as pd
import pytest
from command_line import cli
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import bregdask as bd
from bregdask.sklearn import KNeighborsClassifierCV

FEW = {"measures": "euclidean", "transforms": "standard", "votes": "uniform", "k": [1, 15]}
RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(2, size=300)
X = RANDOM.normal(size=(300, 6)) + 0.5 * Y[:, None]  # The best possible rule scores 0.73.
EVERY = np.arange(300)
# The original of each row, and how the rows after the first 300 differ from theirs.
COPIES = {
    "twice": (np.r_[EVERY, EVERY], lambda x: x),
    "one row again": (np.r_[EVERY, 7], lambda x: x),
    "oversampled": (np.r_[EVERY, np.repeat(EVERY[Y == 1][:30], 9)], lambda x: x),
    "rounded": (np.r_[EVERY, EVERY], lambda x: x.round(2)),
    "in float32": (np.r_[EVERY, EVERY[:60]], lambda x: x.astype(np.float32)),
    "jittered": (np.tile(EVERY, 4), lambda x: x + RANDOM.normal(0, 0.01, x.shape)),
    "jittered 30 times": (np.tile(EVERY, 30), lambda x: x + RANDOM.normal(0, 0.005, x.shape)),
}


def spoiled(kind):
    originals, change = COPIES[kind]
    return np.r_[X, change(X[originals[300:]])], Y[originals], originals


@pytest.mark.parametrize("kind", COPIES)
def test_copies_are_left_out_with_their_original(kind):
    x, y, originals = spoiled(kind)
    model = bd.tune(bd.as_features(x, y), **FEW)
    np.testing.assert_array_equal(model["copy_group"], originals)
    assert not (originals[model["neighbor"].values] == originals[:, None]).any()
    assert 0.55 < model["estimate"] < 0.76


@pytest.mark.parametrize("again", [EVERY, np.repeat(EVERY[Y == 1], 3)], ids=["all", "one class"])
def test_copies_among_discrete_columns_are_found_by_their_number(again):
    rows = np.r_[EVERY, again]
    groups = bd.tune(bd.as_features(X.round()[rows], Y[rows]), **FEW)["copy_group"].values
    np.testing.assert_array_equal(groups[300:], groups[again])


@pytest.mark.parametrize("copies", [1, 6])
def test_jittered_copies_are_found_where_other_rows_crowd_them(copies):
    """The rows lie along a few lines, so each has others that are only a few times farther."""
    random, originals = np.random.default_rng(1), np.tile(EVERY, 1 + copies)
    lines = np.c_[np.sign(X[:, :5]), X[:, 5]]
    x = lines[originals] + random.normal(0, 0.01, (len(originals), 6))
    groups = bd.tune(bd.as_features(x, Y[originals]), **FEW)["copy_group"].values
    assert (groups == groups[originals]).mean() > 0.97
    assert len(set(groups)) > 200  # Originals within the noise of each other are joined too.


def test_an_oversampled_class_is_found_among_rows_that_repeat_by_chance():
    x, rows = X[:, :4].round(), np.r_[EVERY, RANDOM.choice(EVERY[Y == 1], 300)]
    groups = bd.tune(bd.as_features(x[rows], Y[rows]), **FEW)["copy_group"].values
    np.testing.assert_array_equal(groups, groups[rows])


def test_tight_clusters_that_are_whole_classes_are_no_copies():
    y = EVERY % 30
    model = bd.tune(bd.as_features(X[y] + X / 100, y), **FEW)
    assert (model["estimate"], model["copy_group"].values.tolist()) == (1, EVERY.tolist())


@pytest.mark.parametrize("scale", [1e200, 1e-200])
@pytest.mark.parametrize("kind", ["twice", "jittered"])
def test_the_scale_of_the_values_has_no_say(kind, scale):
    x, y, originals = spoiled(kind)
    model = bd.tune(bd.as_features(x * scale, y), **FEW)
    np.testing.assert_array_equal(model["copy_group"], originals)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_nor_has_that_of_sparse_rows(scale):
    x, y, originals = spoiled("jittered")
    how = FEW | {"measures": "cosine", "transforms": "none"}
    model = bd.tune(bd.as_features(csr_array(x * scale), y), **how)
    np.testing.assert_array_equal(model["copy_group"], originals)


def test_a_group_of_copies_counts_once():
    x, y, _ = spoiled("oversampled")
    model = bd.tune(bd.as_features(x, y), **FEW | {"k": 1, "transforms": "none"})
    nearest = (cdist(X, X) + np.diag(np.full(300, np.inf))).argmin(axis=1)
    assert model["estimate"].item() == pytest.approx((Y[nearest] == Y).mean())


def test_sparse_copies_and_given_groups_both_hold():
    x, y, originals = spoiled("twice")
    groups = np.r_[EVERY // 3, 100 + EVERY]
    one = FEW | {"transforms": "none"}
    nearest = bd.tune(bd.as_features(csr_array(x), y, groups=groups), **one)["neighbor"].values
    assert not (originals[nearest] // 3 == originals[:, None] // 3).any()


def test_copies_count_where_the_user_says_so():
    assert bd.tune(bd.as_features(*spoiled("twice")[:2]), copies="count", **FEW)["estimate"] == 1


@pytest.mark.parametrize(
    "x",
    [
        X,
        X[:, :1],
        X[:, :2].round(1),
        (X[:, :3] > 0).astype(float),
        np.c_[10 * (X[:, :2] > 0), X[:, 2].round(1)],
        X.round()[:, :4],
    ],
)
def test_rows_that_are_close_or_equal_by_chance_are_no_copies(x):
    groups = bd.tune(bd.as_features(x, Y), **FEW)["copy_group"].values
    assert (groups != EVERY).mean() < 0.02


def test_rows_that_smote_made_are_no_part_of_the_model():
    real = np.r_[EVERY[Y == 0], EVERY[Y == 1][:30]]
    rare = X[real[-30:]]
    starts = RANDOM.integers(30, size=120)
    ends = cdist(rare, rare).argsort(axis=1)[starts, RANDOM.integers(1, 6, 120)]
    made = rare[starts] + RANDOM.random((120, 1)) * (rare[ends] - rare[starts])
    x, y = np.r_[X[real], made], np.r_[Y[real], np.ones(120, int)]
    model = bd.tune(bd.as_features(x, y), **FEW)
    np.testing.assert_array_equal(model["features"], X[real])
    assert model["interpolated_rows"] == 120
    assert model["estimate"] == bd.tune(bd.as_features(X[real], Y[real]), **FEW)["estimate"]


def test_the_commands_say_so_and_fail_on_the_figure_without_copies(tmp_path):
    x, y, _ = spoiled("twice")
    pd.DataFrame(x).add_prefix("f").assign(kind=y).to_csv(path := tmp_path / "t.csv", index=False)
    common = path, "--label", "kind", "--measure", "euclidean", "--fail-below", 0.85, "--no-prefect"
    tuned = cli("tune", *common, "--transform", "none", "--out", tmp_path / "m")
    assert (tuned.code, "300 copies" in tuned.out) == (3, True)
    evaluated = cli("evaluate", *common, "--out", tmp_path / "e")
    assert evaluated.code == 3
    assert evaluated.out.index("With copies kept apart") < evaluated.out.index("100")
    result = bd.open_result(tmp_path / "e").compute()
    clean = bd.evaluate(bd.as_features(X, Y), "euclidean")["accuracy"].item()
    assert (result["accuracy"].item(), result["grouped_accuracy"].item()) == (
        1,
        pytest.approx(clean),
    )
    assert f"Without the help of copies, euclidean scores {100 * clean:.2f}" in evaluated.out


def test_test_rows_that_copy_reference_rows_are_kept_apart_from_them():
    result = bd.evaluate(bd.as_features(X, Y), "euclidean", test=bd.as_features(X.round(2), Y))
    clean = bd.evaluate(bd.as_features(X, Y), "euclidean")["accuracy"].item()
    assert result["grouped_accuracy"].item() == pytest.approx(clean, abs=0.02)
    assert (result["accuracy"].item(), result["grouped_copies"].item()) == (1, 300)


def with_column(values, shuffled=True):
    table = pd.DataFrame(X).add_prefix("f").assign(kind=Y).sort_values("kind").assign(n=values)
    return table.sample(frac=1, random_state=0) if shuffled else table


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("values", [EVERY, 900 - EVERY, 1_600_000_000 + 60 * EVERY])
def test_a_counter_of_sorted_rows_is_set_aside(values, shuffled):
    table = with_column(values, shuffled)
    model = bd.tune(bd.as_features(table, "kind"), **FEW)
    without = bd.tune(bd.as_features(table.drop(columns="n"), "kind"), **FEW)
    assert (model.attrs["set_aside"], model["estimate"]) == (["n"], without["estimate"])
    expected = bd.predict(without, table.drop(columns="n"))["predicted"]
    for new in (table, table.drop(columns="n"), table.drop(columns="kind").to_numpy()):
        np.testing.assert_array_equal(bd.predict(model, new)["predicted"], expected)


def test_it_is_set_aside_beside_categories_and_gaps_in_files(tmp_path):
    table = with_column(EVERY).assign(soil=lambda t: np.where(t["f0"] > 0, "clay", "sand"))
    table.loc[3, "f1"] = np.nan
    for name, own in {"with": table, "without": table.drop(columns="n")}.items():
        own.to_csv(path := tmp_path / f"{name}.csv", index=False)
        reading = "--label kind --categorical soil --missing median --measure euclidean -k 5"
        out = cli(
            f"tune {path} {reading} --test {path} --out {tmp_path / name} --no-prefect", code=0
        )
        assert ("'n' is set aside" in out.out) == (name == "with")
    for model, rows in [("with", "with"), ("with", "without"), ("without", "without")]:
        paths = f"{tmp_path / model} {tmp_path / rows}.csv --out {tmp_path / model}-{rows}.csv"
        cli(f"predict {paths} --no-prefect", code=0)
    assert len({path.read_text() for path in tmp_path.glob("*-*.csv")}) == 1


def test_the_estimator_sets_it_aside_too():
    table = with_column(EVERY)
    x = table.drop(columns="kind")
    fitted = KNeighborsClassifierCV(measures="euclidean", preprocessing="standard", k=5)
    fitted.fit(x.to_numpy(), table["kind"])
    expected = bd.predict(fitted.model_, x.to_numpy())["predicted"]
    np.testing.assert_array_equal(fitted.predict(x.assign(n=0).to_numpy()), expected)
    assert fitted.estimate_ < 0.8


@pytest.mark.parametrize("options", [{}, {"transform": "standard"}, {"holdout": 0.3}])
def test_it_stops_an_evaluation_until_it_is_settled(options):
    table = with_column(EVERY)
    with pytest.raises(bd.InputError, match=r"'n' looks like an id.*drop=.*numeric="):
        bd.evaluate(bd.as_features(table, "kind"), "euclidean", **options)
    settled = bd.as_features(table, "kind", numeric="n")
    assert bd.evaluate(settled, "euclidean", **options)["accuracy"] > 0.8


def test_a_column_that_could_be_a_feature_stops_the_run_until_it_is_settled():
    table = with_column(1.7e9 + RANDOM.exponential(500, 300).cumsum())
    with pytest.raises(bd.InputError, match=r"'n' looks like an id.*numeric="):
        bd.tune(bd.as_features(table, "kind"), **FEW)
    assert bd.tune(bd.as_features(table, "kind", numeric="n"), **FEW)["estimate"] > 0.85


@pytest.mark.parametrize(
    "values", [RANDOM.permutation(300), np.sort(Y) * 40 + RANDOM.integers(20, 70, 300), EVERY / 7]
)
def test_other_columns_are_kept(values):
    assert bd.tune(bd.as_features(with_column(values), "kind"), **FEW).sizes["feature"] == 7


def test_customers_with_the_same_categories_are_no_copies_unless_they_were_copied(data):
    table = pd.read_csv(data / "mixed/classification/telco.csv.gz").iloc[:3000, 1:]
    equal = table.drop(columns="target").duplicated(keep=False).sum()
    groups = bd.tune(table, label="target", **FEW)["copy_group"].values
    assert (np.bincount(groups)[groups] > 1).sum() <= equal < 30

    again = table.assign(MonthlyCharges=table["MonthlyCharges"] + 0.01)
    both = pd.concat([table, again], ignore_index=True)
    groups = bd.tune(both, label="target", **FEW)["copy_group"].values
    assert (groups[3000:] == groups[:3000]).mean() > 0.95
