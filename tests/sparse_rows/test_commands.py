"""Every command gives sparse rows the result of their dense form."""

import tracemalloc

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
import xarray as xr
from command_line import cli
from hooks import sparse_names
from scipy.spatial.distance import cdist

import bregdask as bd
from bregdask.sklearn import KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsTransformer


def counts(seed, rows=150, width=45, signed=False):
    """Three classes with features of their own, common ones, and some repeated rows."""
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=rows)
    chance = 0.4 / np.arange(1, width + 1) + 0.1 * (np.arange(width) % 3 == labels[:, None])
    x = (random.random((rows, width)) < chance) * random.geometric(0.5, (rows, width))
    x[np.arange(rows), random.integers(width, size=rows)] = 1
    x[random.integers(rows, size=10)] = x[random.integers(rows, size=10)]
    return x * (random.choice([-1.0, 1], x.shape) if signed else 1.0) + 0.0, labels


def untidy(x, seed):
    """With stored zeros, values in two halves, and each row's columns in no order."""
    random = np.random.default_rng(seed)
    rows, columns = np.nonzero((x != 0) | (random.random(x.shape) < 0.05))
    rows, columns = np.tile(rows, 2), np.tile(columns, 2)
    order = np.lexsort((random.random(len(rows)), rows))
    starts = np.searchsorted(rows[order], np.arange(len(x) + 1))
    return sp.csr_matrix((x[rows, columns][order] / 2, columns[order], starts), x.shape)


@pytest.fixture
def never_dense(monkeypatch):
    monkeypatch.setattr(sp.csr_array, "toarray", None)


@pytest.mark.parametrize("measure", sparse_names())
def test_neighbours_are_those_of_the_dense_rows(measure, never_dense):
    for seed in range(2):
        x, labels = counts(seed, signed=seed == 1 and measure != "hellinger")
        x[[5, 70]] = 0
        groups = np.arange(len(x)) // 7 if seed else None
        options = {"k": 4, "invalid": "skip", "block_rows": 64 if seed else None}
        dense, sparse = (
            bd.evaluate(bd.as_features(each, labels, groups=groups), measure, **options)
            for each in (x, untidy(x, seed))
        )
        xr.testing.assert_equal(sparse, dense)


def test_jaccard_is_scipys_on_dense_and_sparse_rows():
    x, _ = counts(0, signed=True)
    distances = cdist(x != 0, x != 0, "jaccard")
    np.testing.assert_allclose(bd.pairwise(x, measure="jaccard"), 1 - distances, atol=1e-15)
    answer = oracle.leave_one_out(distances, 5)
    for form in (x, sp.coo_array(x)):
        found = bd.nearest_neighbors(form, "jaccard", 5, block_rows=64)
        np.testing.assert_array_equal(found["neighbor"], answer.neighbor)
        np.testing.assert_array_equal(found["ties"], answer.tied.sum(axis=1))
    one_of_ten = np.vstack([np.ones(10), np.eye(10)[0]])
    assert bd.close_pairs(one_of_ten, 0.1, "jaccard")["score"].values.tolist() == [0.1]
    with pytest.raises(bd.InputError, match="row 1: the row is all zeros"):
        bd.nearest_neighbors([[1, 0], [0, 0]], "jaccard")


@pytest.mark.parametrize(
    "form", [sp.csc_array, sp.coo_matrix, sp.lil_array, sp.dok_matrix, sp.bsr_array, np.asarray]
)
def test_either_side_may_be_in_any_form(form):
    x = counts(1)[0].astype(np.int16)
    expected = bd.nearest_neighbors(x[:100], "euclidean", 3, x[100:])
    for reference, queries in [(form, sp.csr_array), (sp.csr_array, form)]:
        found = bd.nearest_neighbors(reference(x[:100]), "euclidean", 3, queries(x[100:]))
        xr.testing.assert_equal(found, expected)


def test_the_users_matrix_is_left_as_it_is():
    x = untidy(counts(0)[0], 0)
    before = [part.copy() for part in (x.data, x.indices, x.indptr)]
    bd.nearest_neighbors(x)
    for part, kept in zip((x.data, x.indices, x.indptr), before, strict=True):
        np.testing.assert_array_equal(part, kept)


@pytest.mark.parametrize(("measure", "threshold"), [("cosine", 0.7), ("manhattan", 3), ("dot", 0)])
def test_pairs_and_duplicates_are_those_of_the_dense_rows(measure, threshold, never_dense):
    x, _ = counts(2, signed=True)
    for against in (None, x[:40]):
        dense, sparse = (
            bd.close_pairs(each, threshold, measure, against=other, block_rows=64)
            for each, other in [
                (x, against),
                (untidy(x, 0), None if against is None else untidy(against, 1)),
            ]
        )
        assert dense.sizes["pair"]
        xr.testing.assert_equal(sparse, dense)
    x = np.abs(x)
    for options in [(), ("cosine", 0.9)]:
        xr.testing.assert_equal(bd.duplicates(untidy(x, 0), *options), bd.duplicates(x, *options))


def test_a_model_stays_sparse_and_predicts_as_a_dense_one(tmp_path, never_dense):
    x, labels = counts(3)
    model = bd.tune(bd.as_features(untidy(x[:120], 0), labels[:120]), out=tmp_path / "model.zarr")
    measures = list(dict.fromkeys(model["measure"].values.tolist()))
    assert set(model["transform"].values) == {"none"}
    assert "jaccard" in measures
    assert set(measures) < set(sparse_names())
    dense = bd.tune(bd.as_features(x[:120], labels[:120]), measures=measures, transforms="none")
    np.testing.assert_array_equal(model["brier"], dense["brier"])
    expected = bd.predict(dense, x[120:])
    for new in (sp.csr_array(x[120:]), x[120:]):
        found = bd.predict(tmp_path / "model.zarr", new)
        for name in ("predicted", "confidence", "novelty", "neighbor", "score"):
            np.testing.assert_array_equal(found[name], expected[name])
    stored = xr.open_zarr(tmp_path / "model.zarr")
    parts = tuple(stored[f"features_{part}"].values for part in ("data", "indices", "indptr"))
    assert "features" not in stored
    assert (sp.csr_array(parts, (120, stored.sparse_columns)) != sp.csr_array(x[:120])).nnz == 0


def test_a_search_builds_on_a_previous_one(tmp_path, never_dense):
    x = sp.csr_array(counts(4)[0])
    bd.nearest_neighbors(x[:100], k=3, out=tmp_path / "old.zarr")
    found = bd.nearest_neighbors(x, k=3, out=tmp_path / "new.zarr", previous=tmp_path / "old.zarr")
    assert found.attrs["incremental"]["old_rows"] == 100
    xr.testing.assert_equal(found, bd.nearest_neighbors(x, k=3))
    x.data[0] += 1
    with pytest.raises(bd.InputError, match="has since changed"):
        bd.nearest_neighbors(x, k=3, out=tmp_path / "new.zarr")


def test_evaluate_leaves_out_the_default_measures_that_need_dense_rows(never_dense):
    x, labels = counts(5)
    result = bd.evaluate(bd.as_features(sp.csr_array(x), labels))
    assert set(result["measure"].values) < set(sparse_names())
    assert result.attrs["left_out"]["angle-tv"] == "it would make the sparse rows dense"


def test_other_measures_and_transforms_make_blocks_dense():
    x, labels = counts(6)
    for options in [
        {"measures": ["correlation", "cosine"]},
        {"measures": "jaccard", "transform": "range"},
        {"measures": "cosine", "classifier": "nearest-mean"},
    ]:
        dense, sparse = (
            bd.evaluate(bd.as_features(each, labels), **options) for each in (x, untidy(x, 0))
        )
        xr.testing.assert_equal(sparse, dense)


def spread_out(x, width):
    x = sp.csr_array(x)
    return sp.csr_array((x.data, x.indices * (width // x.shape[1]), x.indptr), (x.shape[0], width))


@pytest.mark.parametrize(
    ("subject", "call"),
    [
        ("correlation", lambda x: bd.nearest_neighbors(x, "correlation")),
        ("The transform standard", lambda x: bd.nearest_neighbors(x, transform="standard")),
        ("chi-square", lambda x: bd.tune(x, measures=["cosine", "chi-square"])),
        ("This", bd.pairwise),
    ],
)
def test_rows_too_wide_to_be_made_dense_are_refused_with_what_works(subject, call):
    x, labels = counts(0)
    with pytest.raises(bd.InputError, match=f"{subject} needs dense rows.*16,777,216.*jaccard"):
        call(bd.as_features(spread_out(x, 2**24), labels))


def test_memory_does_not_grow_with_the_columns(tmp_path):
    (x, labels), peaks = counts(7), []
    for number, width in enumerate([45, 45, 2**30]):
        if number:  # The first run may have to compile.
            tracemalloc.start()
        features = bd.as_features(spread_out(x, width), labels)
        bd.save(features, tmp_path / f"{number}.zarr")
        features = bd.read_features(tmp_path / f"{number}.zarr")
        model = bd.tune(features, measures="angle-l2", k=1, out=tmp_path / f"model-{number}.zarr")
        assert bd.predict(model, features)["score"].values.min() == 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_a_fault_is_given_with_its_row_and_column():
    x = sp.csr_array(([1.0, 2, -3, np.nan], [0, 4, 9, 7], [0, 1, 3, 4]), (3, 2**24))
    with pytest.raises(bd.InputError, match="row 2, column 7: the value nan is not a finite"):
        bd.nearest_neighbors(x)
    with pytest.raises(bd.InputError, match="row 1, column 9: the value -3 is negative"):
        bd.nearest_neighbors(x, "hellinger")


def test_a_set_is_selected_from_as_a_dense_one(tmp_path):
    x, labels = counts(8)
    bd.save(bd.as_features(untidy(x, 0), labels), tmp_path / "set.zarr")
    for features in (bd.as_features(sp.csr_array(x)), bd.read_features(tmp_path / "set.zarr")):
        for chosen in [
            {"sample": slice(10, 90, 3)},
            {"sample": [9, 2, 2], "feature": [7, 0]},
            {"sample": 4},
            {"feature": 3},
            {"sample": 4, "feature": 0},
        ]:
            expected = bd.as_features(x)["features"].isel(chosen)
            np.testing.assert_array_equal(features["features"].isel(chosen), expected, strict=True)


@pytest.mark.parametrize(
    "options", [{"measure": "cosine"}, {"measure": "correlation"}, {"preprocessing": "standard"}]
)
def test_the_estimators_take_sparse_rows_on_either_side(options):
    x, labels = counts(9)
    expected = KNeighborsClassifier(vote="distance", **options).fit(x[:100], labels[:100])
    for reference, queries in [
        (sp.csr_matrix, sp.coo_array),
        (sp.csc_array, np.array),
        (np.array, sp.csr_array),
    ]:
        fitted = KNeighborsClassifier(vote="distance", **options).fit(
            reference(x[:100]), labels[:100]
        )
        found = fitted.predict_proba(queries(x[100:]))
        np.testing.assert_array_equal(found, expected.predict_proba(x[100:]))


def test_the_graph_and_the_tuned_estimator_keep_rows_sparse(never_dense):
    x, labels = counts(10)
    wide = spread_out(x, 2**24)
    graphs = (KNeighborsTransformer(measure="jaccard").fit_transform(each) for each in (x, wide))
    assert (next(graphs) != next(graphs)).nnz == 0
    tuned = KNeighborsClassifierCV(measures="manhattan", k=3).fit(wide, labels)
    dense = KNeighborsClassifier(**tuned.best_params_).fit(x, labels)
    np.testing.assert_array_equal(tuned.predict(wide), dense.predict(x))


def run(command):
    return "".join(cli(f"{command} --no-prefect", code=0)[1:])


@pytest.mark.slow
def test_the_command_line_from_a_file_to_predictions(tmp_path, monkeypatch, never_dense):
    monkeypatch.chdir(tmp_path)
    x, labels = counts(11)
    sp.save_npz("x.npz", spread_out(x, 2**24))
    np.save("y.npy", labels)
    assert "150 rows × 16,777,216" in run("knn x.npz --out plan.zarr --dry-run")
    run("ingest x.npz --labels y.npy --out x.zarr")
    assert "jaccard" in run("tune x.zarr --out plan.zarr --dry-run")
    run("tune x.zarr --measure manhattan -k 1 --scale 2 --out model.zarr")
    run("predict model.zarr x.npz --out found.zarr")
    assert bd.open_result("found.zarr")["score"].values.max() == 0
