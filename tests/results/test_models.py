"""Reading models and predictions."""

import json

import numpy as np
import pytest
from results.handmade import HOSTILE
from sklearn.neighbors import KNeighborsClassifier

import bregdask as bd

RNG = np.random.default_rng(0)
CODES = np.arange(90) % 3
X = RNG.normal(size=(90, 3)) + 2.5 * np.eye(3)[CODES]
LABELS = np.array(HOSTILE[:3])[CODES]
IDS = np.array([f"row {n}" for n in range(90)])
ONE = {"measures": "euclidean", "transforms": "none", "votes": "distance", "k": 3}
PEER = KNeighborsClassifier(3, weights="distance").fit(X, LABELS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    model = bd.tune(bd.as_features(X, LABELS, ids=IDS), **ONE, out=folder / "model.zarr")
    bd.predict(model, bd.as_features(X[:9] + 1, LABELS[:9]), out=folder / "labelled.zarr")
    bd.predict(model, X[:9] + 1, out=folder / "new.zarr")
    return folder


def test_the_neighbours_of_a_model_are_its_own_rows(folder):
    found = bd.neighbors(folder / "model.zarr", "row 7")
    distances, positions = PEER.kneighbors(n_neighbors=len(found))
    assert found["neighbor"].tolist() == IDS[positions[7]].tolist()
    assert found["neighbor_label"].tolist() == LABELS[positions[7]].tolist()
    np.testing.assert_allclose(found["score"], distances[7])


def test_the_neighbours_of_a_prediction_are_the_models_rows(folder, cli):
    rows = json.loads(cli("neighbors", folder / "new.zarr", 4, "--format", "json", code=0).out)
    positions = PEER.kneighbors(X[4:5] + 1, return_distance=False)[0]
    assert [row["neighbor"] for row in rows] == IDS[positions].tolist()
    assert {row["measure"] for row in rows} == {"euclidean"}


@pytest.mark.parametrize("labels", [LABELS, CODES, CODES > 0], ids=["text", "numbers", "truths"])
def test_errors_lists_the_misclassified_rows_by_label_quality(labels):
    model = bd.tune(bd.as_features(X, labels), **ONE)
    predicted = KNeighborsClassifier(3, weights="distance").fit(X, labels).predict(None)
    wrong, found = np.flatnonzero(predicted != labels), bd.errors(model)
    assert len(wrong) > 2
    order = wrong[np.argsort(model["label_quality"].values[wrong])]
    assert found["sample"].tolist() == order.tolist()
    assert found["predicted"].tolist() == predicted[order].tolist()
    assert found["label_quality"].is_monotonic_increasing
    own = bd.errors(model, classes=labels[wrong[0]], limit=1)
    assert (len(own), own.attrs["total"]) == (1, (labels[wrong] == labels[wrong[0]]).sum())


def test_runs_gives_the_estimate_or_the_accuracy(folder):
    found = bd.runs(folder).sort_values("path")
    estimate = float(bd.open_result(folder / "model.zarr")["estimate"])
    assert found["best_measure"].tolist() == ["euclidean"] * 3
    np.testing.assert_allclose(
        found["accuracy"], [PEER.score(X[:9] + 1, LABELS[:9]), estimate, np.nan]
    )


@pytest.mark.parametrize(("name", "kind"), [("model", "model"), ("new", "predictions")])
def test_show_in_each_format_and_compare_in_none(folder, cli, name, kind):
    path = folder / f"{name}.zarr"
    assert "3-NN under euclidean, with a distance vote" in cli("show", path, code=0).out
    assert json.loads(cli("show", path, "--format", "json", code=0).out)["kind"] == kind
    assert len(cli("show", path, "--format", "csv", code=0).out.splitlines()) > 1
    assert "Give a result of evaluate or knn." in cli("compare", path, path, code=2).err


def test_every_sample_can_be_ranked_with_the_neighbours_behind_it(folder, cli):
    found = bd.errors(folder / "model.zarr", every=True)
    assert sorted(found["sample"]) == sorted(IDS)
    assert found["label_quality"].is_monotonic_increasing
    nearest = PEER.kneighbors(n_neighbors=5, return_distance=False)[
        list(IDS).index(found["sample"][0])
    ]
    assert found["neighbors"][0] == ", ".join(f"{IDS[n]} ({LABELS[n]})" for n in nearest)
    assert "only a model has" in cli("errors", folder / "labelled.zarr", "--every", code=2).err


@pytest.mark.parametrize("labels", [LABELS, CODES], ids=["text", "numbers"])
def test_the_errors_of_predictions_come_surest_first_and_spare_blank_labels(labels):
    new, given = X + np.array([1.5, 0, 0]), labels.astype(str)
    if labels is CODES:
        given = (labels * 1.0).astype(str)
    wrong = np.flatnonzero(PEER.predict(new) != LABELS)
    given[wrong[0]] = ""
    found = bd.predict(bd.tune(bd.as_features(X, labels), **ONE), bd.as_features(new, given))
    listed = bd.errors(found)
    assert sorted(listed["sample"]) == wrong[1:].tolist()
    assert listed["confidence"].is_monotonic_decreasing


def test_predictions_without_labels_have_a_report_and_no_errors(folder, cli):
    assert "came without labels" in cli("errors", folder / "new.zarr", code=2).err
    cli("report", folder / "new.zarr", "--out", folder / "new.html", code=0)
    assert "The least confident" in (folder / "new.html").read_text("utf-8")


def test_a_model_without_a_search_has_a_report(folder):
    bd.report(folder / "model.zarr", folder / "one.html")
    assert "The model is 3-NN under euclidean" in (folder / "one.html").read_text("utf-8")
