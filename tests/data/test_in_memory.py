"""Feature sets from arrays and frames."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import bregdask as bd

X = np.array([[1.0, 2], [3, 4], [5, np.nan]], "f4")


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("computed")


def test_arrays_are_neither_copied_nor_scanned(tmp_path):
    np.save(tmp_path / "x.npy", X)
    for x in (X, X.T.copy().T, np.load(tmp_path / "x.npy", mmap_mode="r")):
        features = bd.as_features(x, [7, 8, 7])
        assert np.shares_memory(features["features"].data, x)
    assert features["label"].values.tolist() == [7, 8, 7]
    assert features["sample"].values.tolist() == [0, 1, 2]
    with pytest.raises(bd.InputError, match=r"^row 2, column 1: "):
        bd.nearest_neighbors(features)
    found = bd.nearest_neighbors(features, invalid="skip")
    assert (found["skipped_source"].item(), found["skipped_row"].item()) == ("", 2)


def test_dask_arrays_stay_lazy_with_whole_rows_in_a_chunk():
    x = np.nan_to_num(X)
    lazy = xr.DataArray(da.from_array(x.T, (1, 2)), {"feature": ["u", "v"]}, ("feature", "sample"))
    with dask.config.set(scheduler=refuse_to_compute):
        features = bd.as_features(lazy)
    assert features["features"].chunks == ((2, 1), (2,))
    reference = pd.DataFrame(x, columns=["V", "u"])
    np.testing.assert_allclose(bd.pairwise(features, reference, "euclidean"), cdist(x[:, ::-1], x))


def test_a_frame_gives_its_names_index_and_columns():
    frame = pd.DataFrame({"u": [1, None], "v": [True, False], "y": ["a", "b"]}, index=["p", "q"])
    features = bd.as_features(frame.convert_dtypes(), "y", groups=pd.Series([5, 5]))
    np.testing.assert_array_equal(features["features"], [[1, 1], [np.nan, 0]])
    assert features["label"].values.tolist() == ["a", "b"]
    assert features["group"].values.tolist() == [5, 5]
    with pytest.raises(bd.InputError, match=r"^row 1 \(id 'q'\), column 'u': "):
        bd.nearest_neighbors(features)
    repeated = bd.as_features(pd.concat([frame, frame]), "y")
    assert repeated["sample"].values.tolist() == [0, 1, 2, 3]


def test_a_feature_set_takes_new_labels_and_ids():
    old = bd.as_features(X.tolist(), ["a", "b", "a"], groups=[1, 1, 2])
    new = bd.as_features(old, ["c", "c", "d"], ids=["p", "q", "r"])
    assert (new["label"].sel(sample="r"), new["group"].sel(sample="r")) == ("d", 2)
    assert old["label"].values.tolist() == ["a", "b", "a"]
    xr.testing.assert_identical(bd.as_features(old), old)


@pytest.mark.parametrize(
    ("x", "options", "expected"),
    [
        (X[0], {}, r"shape \(2,\)"),
        (X[:0], {}, r"shape \(0, 2\)"),
        ([[1, 2], [3]], {}, "equally long rows"),
        ([["a", "b"]], {}, "real numbers"),
        ("x.csv", {}, "read_features"),
        (da.from_array(X)[da.ones(3) > 0], {}, "compute_chunk_sizes"),
        (pd.DataFrame({"u": [1], "y": ["a"]}), {}, "Column 'y' holds"),
        (pd.DataFrame({"u": [1], "kind": ["a"]}), {"labels": "knid"}, "Did you mean 'kind'"),
        (X, {"labels": [1, 2]}, "each of the 3 samples"),
        (X, {"labels": ["a", np.nan, "b"]}, "label of row 1 is missing"),
        (X, {"groups": [1, 2, None]}, "group of row 2 is missing"),
        (X, {"ids": ["p", "q", "p"]}, "id 'p' occurs more than once"),
    ],
)
def test_what_is_no_feature_set(x, options, expected):
    with pytest.raises(bd.InputError, match=expected):
        bd.as_features(x, **options)


def test_sets_that_cannot_be_aligned():
    reference = pd.DataFrame(x := X[:2], columns=["u", "v"])
    np.testing.assert_allclose(bd.pairwise(x, reference, "euclidean"), cdist(x, x))
    with pytest.raises(bd.InputError, match="has 1 features, and the reference set has 2"):
        bd.nearest_neighbors(reference, queries=x[:, :1])
    with pytest.raises(bd.InputError, match="lacks 'v' and adds 'w'"):
        bd.nearest_neighbors(reference, queries=pd.DataFrame(x, columns=["u", "w"]))
