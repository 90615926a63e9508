"""Categorical columns and missing values, against scikit-learn's encoder and imputer."""

import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

import bregdask as bd

NUMBERS, CATEGORIES = ["bill", "mass"], ["island", "rank"]
OPTIONS = {"label": "species", "categorical": CATEGORIES, "missing": "median"}
ONE_MODEL = {"measures": ["euclidean"], "transforms": ["none"], "votes": ["uniform"], "k": [1]}


def birds(rows, seed, islands):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "species": random.choice(["Adelie", "Gentoo"], rows),
            "island": random.choice(islands, rows),
            "bill": random.normal(seed, size=rows),
            "rank": random.integers(1, 4, rows),
            "mass": random.normal(3 * seed, size=rows),
        }
    )
    for name in ("island", "bill", "mass"):
        table[name] = table[name].mask(random.random(rows) < 0.25)
    return table


TRAINING, NEW = birds(40, 0, ["Dream", "Biscoe", "Cuverville"]), birds(12, 1, ["Dream", "Anvers"])


def expected(reference, rows, scale=1):
    def categories(table):
        return table[CATEGORIES].astype(object).fillna("NA").astype(str)

    numbers = SimpleImputer(strategy="median").fit(scale * reference[NUMBERS])
    codes = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(categories(reference))
    return np.hstack([numbers.transform(scale * rows[NUMBERS]), codes.transform(categories(rows))])


def assert_nearest(found, reference=TRAINING, rows=NEW, scale=1):
    distances = cdist(expected(reference, rows, scale), expected(reference, reference, scale))
    np.testing.assert_allclose(found["score"].values.ravel(), distances.min(axis=1))


@pytest.fixture
def save(tmp_path):
    def save(table, name, form="csv", **options):
        path = str(tmp_path / f"{name}.{form}")
        if form == "zarr":
            bd.read_features(save(table, name), out=path, **OPTIONS | options)
        else:
            table.to_csv(path, index=False, **options)
        return path

    return save


def test_each_category_is_a_feature(write):
    table = write("a,soil,kind\n1.5,clay,oak\n0,sand,ash\n5,clay,oak\n0.5,loam,ash\n")
    found = bd.read_features(table, label="kind", categorical="soil")
    assert found["feature"].values.tolist() == ["a", "soil=clay", "soil=loam", "soil=sand"]
    values = [[1.5, 1, 0, 0], [0, 0, 0, 1], [5, 1, 0, 0], [0.5, 0, 1, 0]]
    assert found["features"].values.tolist() == values


def test_spellings_of_one_category_are_one(write):
    rows = ["1,3,true,", "2,3.0,TRUE,NA", "7, 3,True,?", "4,30,false,None"]
    table = write("\n".join(["x,n,flag,wall", *rows]))
    found = bd.read_features(table, categorical="n,flag,wall", missing="median")
    names = ["x", "n=3", "n=30", "flag=False", "flag=True", "wall=NA", "wall=None"]
    assert found["feature"].values.tolist() == names


@pytest.mark.parametrize("form", ["csv", "zarr"])
def test_a_table_is_encoded_in_chunks(save, form, shrink):
    shrink(chunk_rows=7)
    found = bd.read_features(save(TRAINING, "g", form), **OPTIONS)
    np.testing.assert_array_equal(found["features"], expected(TRAINING, TRAINING))
    np.testing.assert_array_equal(found["imputed"][:, :2], TRAINING[NUMBERS].isna())


@pytest.mark.slow
@pytest.mark.parametrize("queries", ["csv", "zarr"])
@pytest.mark.parametrize("reference", ["csv", "zarr"])
def test_queries_get_the_encoding_of_the_reference_set(save, reference, queries, command, out):
    options = OPTIONS if reference == "csv" else {"label": "species"}
    source, new = save(TRAINING, "g", reference), save(NEW[NEW.columns[::-1]], "q", queries)
    printed = command("knn", source, queries=new, measure="euclidean", out=out, **options)
    assert_nearest(found := bd.open_result(out))
    assert found["feature_median"].values[:2].tolist() == TRAINING[NUMBERS].median().tolist()
    assert re.search(r"column 'island' has categories that .* lacks \(1\): 'Anvers'", printed)


@pytest.mark.slow
@pytest.mark.parametrize("labelled", [True, False])
def test_columns_without_headers(save, result, labelled):
    source = save(TRAINING, "g", header=False)
    queries = save(NEW if labelled else NEW.drop(columns="species"), "q", header=False)
    options = OPTIONS | {"label": "first", "categorical": ["2", "4"], "header": False}
    assert_nearest(result("knn", source, queries=queries, measure="euclidean", **options))


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1, 0.1])
def test_a_model_encodes_new_rows(save, tmp_path, command, result, scale):
    source, model = save(TRAINING, "g", "zarr", scale=scale), tmp_path / "M.zarr"
    command(
        "tune", source, "-k", 1, measure="euclidean", transform="none", vote="uniform", out=model
    )
    # Its one row has no bill, so the file has no median of its own.
    alone = NEW.drop(columns="species")[NEW["bill"].isna()][:1]
    for rows, form in ((NEW, "csv"), (NEW, "zarr"), (alone, "csv")):
        found = result("predict", model, save(rows, "new", form), overwrite=True)
        assert_nearest(found, rows=rows, scale=scale)
        assert_nearest(bd.predict(model, rows), rows=rows, scale=scale)


@pytest.mark.slow
def test_in_python(save):
    how = {"categorical": CATEGORIES, "missing": "median"}
    reference = bd.as_features(TRAINING, "species", **how)
    np.testing.assert_array_equal(reference["features"], expected(TRAINING, TRAINING))
    read = bd.read_features(save(NEW, "q"), **OPTIONS)
    marked = NEW.astype({"mass": object}).fillna({"mass": "?"})
    for queries in (marked, bd.as_features(NEW, "species", **how), read):
        assert_nearest(bd.nearest_neighbors(reference, "euclidean", queries=queries))
    model = bd.tune(reference, test=NEW, **ONE_MODEL)
    assert_nearest(bd.predict(model, NEW))
    assert model["test_accuracy"] == bd.predict(model, read)["accuracy"]


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: da.from_array(x, chunks=(9, 1))])
def test_arrays_with_nan(wrap):
    reference, new = TRAINING[NUMBERS].to_numpy(), NEW[NUMBERS].to_numpy()
    distances = cdist(expected(TRAINING, NEW)[:, :2], expected(TRAINING, TRAINING)[:, :2])
    filled = bd.as_features(wrap(reference), missing="median")
    np.testing.assert_allclose(bd.pairwise(wrap(new), filled, "euclidean"), distances)
    # A reference set without gaps still gives the medians.
    whole, own = filled["features"].values, bd.as_features(wrap(new), missing="median")
    np.testing.assert_allclose(bd.pairwise(own, whole, "euclidean"), distances)


def test_a_frame_of_nothing_but_categories():
    found = bd.as_features(
        TRAINING[["species", *CATEGORIES]], "species", categorical=CATEGORIES, missing="median"
    )
    np.testing.assert_array_equal(found["features"], expected(TRAINING, TRAINING)[:, 2:])


@pytest.mark.slow
def test_a_hold_out_has_no_part_in_them(save, result):
    table = TRAINING.assign(island=[f"isle {n}" for n in range(len(TRAINING))])
    found = result("evaluate", save(table, "g"), measure="euclidean", holdout=0.3, **OPTIONS)
    assert_nearest(found, table.loc[found["gallery_id"].values], table.loc[found["sample"].values])


@pytest.mark.slow
def test_stores_that_are_joined_or_cut_are_learnt_anew(save):
    stores = [save(TRAINING, "a", "zarr"), save(NEW, "b", "zarr")]
    both = pd.concat([TRAINING, NEW])
    np.testing.assert_array_equal(bd.read_features(stores)["features"], expected(both, both))
    some = TRAINING[TRAINING["species"] == "Gentoo"]
    found = bd.read_features(stores[0], classes="Gentoo")
    np.testing.assert_array_equal(found["features"], expected(some, some))
    assert bd.read_features(stores[0], drop="island").sizes["feature"] == 2 + 3


def test_mistakes_are_named(save, refusal, shrink):
    table = save(TRAINING, "g")
    assert "missing='median'" in refusal(table, label="species", categorical=CATEGORIES)
    assert "is the label" in refusal(table, **OPTIONS | {"categorical": ["species", "island"]})
    empty = bd.read_features(save(TRAINING.assign(bill=np.nan), "e"), **OPTIONS)
    with pytest.raises(bd.InputError, match=r"Column 'bill' of .* has no value, and so no median"):
        bd.nearest_neighbors(empty)
    with pytest.raises(bd.InputError, match="are 'island', 'rank', and the second set has none"):
        bd.nearest_neighbors(bd.read_features(table, **OPTIONS), queries=np.ones((1, 2)))
    with pytest.raises(bd.InputError, match="column 'island': the value is missing"):
        bd.as_features(TRAINING, "species", categorical="island")
    shrink(most_categories=3)
    assert "'island' has more than 3 categories" in refusal(table, **OPTIONS)


@pytest.mark.parametrize("space", ["", " ", "\N{NO-BREAK SPACE}"])
def test_a_cell_of_spaces_is_no_category(write, refusal, space):
    table = write(f"a,soil\n1.5,clay\n0,sand\n5,{space}\n")
    assert "row 2 (line 4), column 'soil': the cell is empty" in refusal(table, categorical="soil")
    found = bd.read_features(table, categorical="soil", missing="median")
    assert found["feature"].values.tolist() == ["a", "soil=NA", "soil=clay", "soil=sand"]


def test_two_categorical_columns_need_two_names(write, refusal):
    table = write("a,soil,soil\n1.5,clay,sand\n0,sand,loam\n")
    assert "has 2 categorical columns 'soil'" in refusal(table, categorical=[2, 3])


def test_gaps_as_people_write_them(write, refusal):
    table = write("a,b,c,kind\n1.5,0,2,oak\n0,NA,4,ash\n5,6,,oak\n0.5,?,7.75,ash\n")
    found = bd.read_features(table, label="kind", missing="median")
    assert found["features"].values.T[1:].tolist() == [[0, 3, 6, 3], [2, 4, 4, 7.75]]
    assert "'NA' is not a number. Fill it in, add missing='median'" in refusal(table, label="kind")
    for first in ("clay", "NA"):
        assert "categorical=" in refusal(write(f"a,soil\n1,sand\n2,{first}\n3,loam\n"))
    with pytest.raises(bd.InputError, match="missing='median'"):
        bd.nearest_neighbors(TRAINING[NUMBERS])


@pytest.mark.parametrize("form", ["parquet", "feather", "excel"])
def test_other_formats_of_tables(tmp_path, form):
    getattr(TRAINING, f"to_{form}")(path := tmp_path / "g.xlsx")
    found = bd.read_features(path, **OPTIONS)
    np.testing.assert_allclose(found["features"], expected(TRAINING, TRAINING), rtol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize(("dropped", "width"), [([], 9), (NUMBERS, 7)])
def test_a_dry_run_counts_the_categories(save, command, out, dropped, width):
    plan = command("knn", save(TRAINING, "g"), drop=dropped, out=out, dry_run=True, **OPTIONS)
    assert f"40 rows × {width} features" in plan


def test_new_categories_in_many_columns_get_a_few_lines(caplog):
    rows = pd.DataFrame({f"c{n}": [*"xyz"] for n in range(20)})
    old, new = (bd.as_features(each, categorical=list(rows)) for each in (rows[:2], rows))
    bd.nearest_neighbors(old, "euclidean", 1, new)
    assert caplog.text.count("has categories that") == 3
    assert "so have further columns (17): 'c3', " in caplog.text
