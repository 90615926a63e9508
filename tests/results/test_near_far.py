"""The columns that make a neighbour near or far, and the order of a prediction's neighbours."""

import json

import hooks
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import bregdask as bd
from bregdask._model import near_far

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(150, 4)), columns=["age", "twin", "size", "noise"])
TABLE["twin"] = TABLE["age"] + TABLE["twin"] / 3
TABLE["town"] = RNG.choice(list("abc"), 150)
SIGNAL = TABLE["age"] - TABLE["twin"] + np.sin(TABLE["size"]) + (TABLE["town"] == "a")
TABLE["kind"] = pd.qcut(SIGNAL, 3, labels=list("xyz")).astype(str)
OLD, NEW = TABLE[:120], TABLE[120:].drop(columns="kind")
COLUMNS = np.array(["age", "twin", "size", "noise", "town"])
OWNER = np.array([0, 1, 2, 3, 4, 4, 4])
X = pd.get_dummies(TABLE[COLUMNS]).to_numpy(float)
PLAIN = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 3}


def tuned(transform, measure="euclidean", vote="distance"):
    return bd.tune(OLD, label="kind", transforms=transform, measures=measure, votes=vote, k=12)


def mapped(model, x):
    """The transform, from its stored arrays."""
    own = {n[10:]: v.values for n, v in model.variables.items() if n.startswith("transform_")}
    if "knots" not in own:
        scaled = (x - own["offset"]) / own["scale"] * own["weight"]
        return scaled @ own["matrix"] if "matrix" in own else scaled
    heights, added = [], np.zeros((len(x), own["effects"].shape[2]))
    for v, knots, h, effects in zip(x.T, own["knots"], own["heights"], own["effects"], strict=True):
        beyond = (v - v.clip(knots[0], knots[-1])) / np.ptp(knots) * h[-1]
        heights.append(np.interp(v, knots, h) + beyond)
        for number, effect in enumerate(effects.T):
            added[:, number] += np.interp(v, knots, effect)
    return np.c_[np.transpose(heights) @ own["matrix"], added]


def naive(model, measure, row, neighbor):
    """By giving the row one column at a time of each training row."""
    if measure == "cosine":
        z = mapped(model, X)
        z /= np.linalg.norm(z, axis=1, keepdims=True)
        moves = np.array([(z[:120] - z[row]) * (column == OWNER) for column in range(5)])
    else:
        swapped = (np.where(column == OWNER, X[:120], X[row]) for column in range(5))
        moves = np.array([mapped(model, each) - mapped(model, X[[row]]) for each in swapped])
    sizes = (abs(moves) if measure == "manhattan" else moves**2).sum(axis=2)
    alone, usual, own = sizes[:, neighbor], sizes.mean(axis=1), moves[:, neighbor]
    shares = alone if measure == "manhattan" else own @ own.sum(axis=0)
    saved = (usual - alone) * (alone < usual / 4)
    near = [c for c in np.argsort(-saved) if saved[c] > saved.max() / 10][:3]
    far = [c for c in np.argsort(-shares) if shares[c] > shares.sum() / 10 and c not in near][:3]
    return ", ".join(COLUMNS[near]), ", ".join(COLUMNS[far]), shares.sum()


@pytest.mark.parametrize(
    ("transform", "measure"),
    [
        ("learned", "euclidean"),
        ("additive", "euclidean"),
        ("within-class", "euclidean"),
        ("standard", "euclidean"),
        ("relevance", "manhattan"),
        ("standard", "cosine"),
    ],
)
def test_the_columns_are_those_that_swapping_them_finds(transform, measure):
    model = tuned(transform, measure)
    own = bd.neighbors(model, [9, 2, 9, 77])
    found = pd.concat([own, bd.neighbors(bd.predict(model, NEW), NEW.index, limit=5)])
    assert len(found) == 5 * (4 + len(NEW))
    near, far, whole = zip(
        *(naive(model, measure, *pair) for pair in found[["sample", "neighbor"]].values),
        strict=True,
    )
    scores = found["score"].values
    distances = {"euclidean": scores**2, "manhattan": scores, "cosine": 2 - 2 * scores}
    np.testing.assert_allclose(whole, distances[measure])
    assert found["near"].tolist() == list(near)
    assert found["far"].tolist() == list(far)
    assert min(len(set(near)), len(set(far))) > 3


def test_a_plain_case():
    rows = pd.DataFrame({"a": [0, 0, 50, 90], "b": [0, 8, 4, 2], "c": [0, 1, 1, 0], "y": [*"xxyy"]})
    found = bd.neighbors(bd.tune(rows, label="y", **PLAIN | {"k": 1}), 0, limit=1)
    assert found[["neighbor", "near", "far"]].values.tolist() == [[1, "a", "b"]]


@pytest.fixture(scope="module")
def kriging():
    return tuned("standard", vote="kriging")


def test_predictions_list_their_heaviest_neighbours_first(kriging, tmp_path, cli):
    result = bd.predict(kriging, NEW, out=tmp_path / "p.zarr")
    found = bd.neighbors(result, 125)
    weights, positions = (result[name].sel(sample=125).values for name in ("weight", "neighbor"))
    order = sorted(range(12), key=lambda rank: -abs(weights[rank]))
    assert order != sorted(order)
    assert weights.min() < 0
    assert (found["rank"] - 1).tolist() == order
    assert found["neighbor"].tolist() == positions[order].tolist()
    assert found["weight"].tolist() == weights[order].tolist()
    expected = [naive(kriging, "euclidean", 125, each)[1] for each in positions[order[:5]]]
    assert found["far"][:5].tolist() == expected
    assert found["far"][5:].isna().all()

    ask = "neighbors", tmp_path / "p.zarr", 125, 126
    columns, table = cli(*ask, code=0).out.split("\n\n")
    assert found["near"][0] in columns.splitlines()[2]
    assert "The first 10 of 24. For more, give --limit." in table
    assert "The first 14 of 24" in cli(*ask, "--limit", 7, code=0).out
    assert len(json.loads(cli(*ask, "--format", "json", code=0).out)) == 24
    with pytest.raises(bd.InputError, match="limit is -1"):
        bd.neighbors(result, 125, limit=-1)

    earlier = result.drop_vars(["near", "far", "compared"])
    assert list(bd.neighbors(earlier, 125)) == list(found)[:-2]


def test_tasks_find_the_same_columns(kriging, monkeypatch):
    whole = bd.predict(kriging, NEW)
    monkeypatch.setattr(near_far, "_MOST_VALUES", 300)
    cut = bd.predict(kriging, NEW, strategy="brute", block_rows=16)
    assert cut[["near", "far"]].equals(whole[["near", "far"]])


def test_a_row_without_a_distance_has_no_columns():
    old = OLD.drop(columns="town")
    model = bd.tune(old, label="kind", **PLAIN | {"measures": "cosine"})
    model.attrs["parameters"]["measures"] = []  # as if tune had picked it unasked
    found = bd.predict(model, old[COLUMNS[:4]][:2].mul([0, 1], axis=0))
    assert (found["near"].values >= 0).any(axis=(1, 2)).tolist() == [False, True]
    assert (bd.predict(model, 0 * old[COLUMNS[:4]][:1])["near"] == -1).all()


def test_the_stored_cells_give_the_same_columns():
    x = np.random.default_rng(1).normal(size=(1203, 3))
    with hooks.index_for_any_model():
        model = bd.tune(bd.as_features(x[3:], x[3:, 0] > 0), **PLAIN | {"transforms": "rank"})
    found, brute = (bd.predict(model, x[:3], strategy=name) for name in ("stored-cells", "brute"))
    assert len(np.unique(brute["near"], axis=0)) > 1
    assert found[["near", "far"]].equals(brute[["near", "far"]])


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (RNG.normal(size=(30, 33)), {}),
        (pd.DataFrame(RNG.normal(size=(30, 251))).add_prefix("e"), {}),
        (csr_array(X[:30]), {}),
        (X[:30, :1], {}),
        (X[:30, :3], {"measures": "mahalanobis"}),
        (X[:30, :3], {"measures": "manhattan", "transforms": "within-class"}),
    ],
    ids=["unnamed", "wide", "sparse", "single", "whitened", "mixed"],
)
def test_there_are_none_where_they_would_mean_nothing(x, options):
    model = bd.tune(bd.as_features(x, np.arange(30) % 2), **PLAIN | options)
    for result in (model, bd.predict(model, x)):
        assert not {"near", "far"} & {*result.variables, *bd.neighbors(result, 0)}


def test_the_weight_of_rows_that_tie_is_told(tmp_path, cli):
    model = bd.tune(OLD[["town", "kind"]], label="kind", **PLAIN)
    bd.predict(model, NEW, out=tmp_path / "p.zarr")
    rest = 1 - 3 / (OLD["town"] == NEW["town"][125]).sum()
    assert f"have up to {rest:.1%} of the weight" in cli("neighbors", tmp_path / "p.zarr", 125).out
