"""A model of several weighted members, and an index that has gained rows."""

from dataclasses import replace

import naive
import numpy as np
import oracle
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

import bregdask as bd
from bregdask._metrics.catalogue import resolve
from bregdask._model.stored import StoredModel, member_variables
from bregdask._neighbors.index import Index
from bregdask._store.schema import build
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows, Rows
from bregdask.sklearn import load

X, Y = naive.mixed_units(260)
X, NEW, Y = X[:200], X[200:], Y[:200]
MEMBERS = [
    ("standard", "manhattan", "distance", 3, 0.5),
    ("rank", "euclidean", "linear", 9, 0.3),
    ("within-class", "mahalanobis", "uniform", 4, 0.2),
]
NAMES = ["transform", "measure", "vote", "k"]


@pytest.fixture(scope="module")
def blend():
    def tuned(members):
        transforms, measures, votes, k, _ = map(list, zip(*members, strict=True))
        features = bd.as_features(X, Y)
        return bd.tune(features, transforms=transforms, measures=measures, votes=votes, k=k)

    model, alone = tuned(MEMBERS), [StoredModel(tuned([each])).members[0] for each in MEMBERS]
    members = [replace(each, weight=own[-1]) for each, own in zip(alone, MEMBERS, strict=True)]
    tried = model[NAMES].to_pandas().set_index(NAMES).index
    places = [tried.get_loc(each[:4]) for each in MEMBERS]
    fitted = [n for n in model.data_vars if n.startswith(("member_", "transform_", "whitening_"))]
    variables = member_variables(members, places) | {"chosen": places[0]}
    return model.drop_vars(fitted).assign(build("model", variables).variables)


def naive_shares(transform, measure, vote, k, weight, rows=X, labels=Y):
    new, fitted_on, old = (naive.transformed(transform, X, Y, x) for x in (NEW, X, rows))
    how = {"VI": np.linalg.inv(np.cov(fitted_on.T, bias=True))} if measure == "mahalanobis" else {}
    distances = cdist(new, old, measure.replace("manhattan", "cityblock"), **how)
    votes = [naive.shares(labels[row.argsort()], np.sort(row), k, vote) for row in distances]
    return weight * np.array([[each.get(c, 0) for c in range(3)] for each in votes])


@pytest.mark.parametrize("how", [{}, {"block_rows": 23}, {"strategy": "memory-brute"}])
def test_the_members_shares_are_added_by_weight(blend, how, tmp_path):
    bd.save(blend, tmp_path / "blend")
    found, each = bd.predict(tmp_path / "blend", NEW, **how), [naive_shares(*m) for m in MEMBERS]
    np.testing.assert_array_equal(found["predicted"], sum(each).argmax(axis=1))
    assert (sum(each).argmax(axis=1) != each[0].argmax(axis=1)).any()
    first = bd.nearest_neighbors(X, "manhattan", 3, NEW, transform="standard")
    np.testing.assert_array_equal(found["neighbor"][:, :3], first["neighbor"])
    marks, listed = np.eye(3)[Y[found["neighbor"]]], found["neighbor"].values
    np.testing.assert_allclose(np.einsum("ij,ijc->ic", found["weight"], marks), sum(each), 0, 1e-9)
    assert all(len(set(row[row >= 0])) == sum(row >= 0) for row in listed)


def test_members_may_search_by_different_strategies(blend):
    model = StoredModel(blend).model()
    model.indexes[1].hold(9, Context())
    queries, context = LabelledRows.of(Rows.of(NEW), queries=True), Context(block_rows=23)
    voted, _ = model.vote(queries, lambda target, votes: {"p": target.shares(votes)}, context)
    np.testing.assert_allclose(voted["p"], sum(naive_shares(*member) for member in MEMBERS))
    assert context.strategies["euclidean"] == ["memory-pruned"]
    assert context.strategies["manhattan"] == ["brute"]


def test_a_model_whose_choice_was_edited_is_refused(blend):
    with pytest.raises(bd.InputError, match="chosen has been changed"):
        bd.predict(blend.assign(chosen=blend["chosen"] + 1), NEW)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_added_rows_are_found_as_if_they_had_been_there(form):
    index = Index(resolve("euclidean"), LabelledRows.of(Rows.of(form(X[:150]))))
    index.hold(4, Context())
    more = LabelledRows.of(Rows.of(form(X))).take(np.arange(150, 200))
    found = index.add(more).query(None, 4, Context()).compute()
    answer = oracle.leave_one_out(oracle.squared_distances(X, X), 4)
    np.testing.assert_array_equal(found["neighbor"], answer.neighbor)


def test_an_update_keeps_every_member_and_a_loaded_model_asks_them_all(blend):
    labels = np.arange(20) % 3
    model = bd.update(blend, bd.as_features(NEW[:20], labels))
    assert model["member_weight"].values.tolist() == [0.5, 0.3, 0.2]
    rows, known, shares = np.r_[X, NEW[:20]], np.r_[Y, labels], 0
    for member in MEMBERS:
        shares += naive_shares(*member, rows=rows, labels=known)
    np.testing.assert_array_equal(load(model).predict(NEW), shares.argmax(axis=1))
    np.testing.assert_array_equal(bd.predict(model, NEW)["predicted"], shares.argmax(axis=1))
