"""Money, percentages, thousands separators and booleans are numbers."""

import numpy as np
import pandas as pd
import pytest

import bregdask as bd

COLUMNS = {
    "dollars": (
        ["$67,349 ", "$1,091,449.50", "-$950", "($12.25)", "$ -"],
        [67349, 1091449.5, -950, -12.25, 0],
    ),
    "euros": (["1.200,50 €", "-3,5 €", "12\u00a0000,00 €", "1.200 €"], [1200.5, -3.5, 12000, 1200]),
    "percent": (["8.9%", "12.1 %", "\u22123%", "0"], [8.9, 12.1, -3, 0]),
    "commas": (["1,250", "980", "1,250,000"], [1250, 980, 1250000]),
    "swiss": (["CHF 1'250.5", "CHF 7", "12"], [1250.5, 7, 12]),
    "indian": (["₹1,23,456", "₹5"], [123456, 5]),
    "booleans": (["True", "FALSE", "true", "0"], [1, 0, 1, 0]),
}
SAVERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "semicolons": lambda table, path: table.to_csv(path, index=False, sep=";"),
    "parquet": lambda table, path: table.to_parquet(path),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
}


def table_of(cells):
    return pd.DataFrame({"x": cells, "n": [(7 * at) % 5 for at in range(len(cells))]})


@pytest.mark.parametrize(("cells", "numbers"), COLUMNS.values(), ids=COLUMNS)
def test_every_reader_takes_them(tmp_path, cells, numbers):
    table = table_of(cells)
    assert bd.as_features(table)["features"].values[:, 0].tolist() == numbers
    assert bd.as_features(table, target="x")["target"].values.tolist() == numbers
    for name, save in SAVERS.items():
        save(table, tmp_path / name)
        assert bd.read_features(tmp_path / name)["features"].values[:, 0].tolist() == numbers, name
    for name in ("csv", "parquet"):
        assert bd.read_features(tmp_path / name, target="x")["target"].values.tolist() == numbers


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["$5", "$6", "€7"], "'€7' stands among cells that are in $"),
        (["5%", "6%", "0.07"], "'0.07' stands among cells that are in %"),
        (["5", "6", "7%"], "'7%' stands among cells that are plain numbers"),
        (["5.5", "6.5", "TRUE"], "'TRUE' stands among cells that are plain numbers"),
        (["1,250", "980", "3"], "the comma in '1,250' could mark decimals or thousands"),
        (["1.250 €", "980 €", "3 €"], "the point in '1.250 €' could mark decimals or thousands"),
        (["1,250.5", "12,50.5", "3"], "'12,50.5' is not a number"),
        (["$5", "$6", "($7"], "'($7' is not a number"),
    ],
)
def test_what_can_be_read_in_two_ways_stops(tmp_path, refusal, cells, cause):
    for name in ("csv", "parquet"):
        SAVERS[name](table_of(cells), tmp_path / name)
        assert cause in refusal(tmp_path / name)
    with pytest.raises(bd.InputError) as caught:
        bd.as_features(table_of(cells))
    assert cause in str(caught.value)


def test_a_unit_holds_through_the_whole_file(write, refusal, shrink):
    shrink(text_block=100)
    assert "'0.5' stands among" in refusal(write("x,n\n" + "5%,1\n" * 300 + "0.5,1\n" * 99))
    late = write("x,n\n" + ",1\n" * 300 + "5%,1\n" * 99 + "0.5,1\n" * 99)
    assert "'0.5' stands among" in refusal(late, missing="median")
    assert "If the comma marks thousands" in refusal(write("x,n\n" + "5,1\n" * 300 + '"1,250",1'))


def test_the_decimal_mark_settles_it(write):
    path = write('x,n\n"1,250",1\n980,0\n')
    assert bd.read_features(path, decimal=".")["features"].values[0, 0] == 1250
    assert bd.read_features(path, decimal=",")["features"].values[0, 0] == 1.25


def test_sets_must_agree_on_a_unit(write, refusal):
    assert "is in €" in refusal(write("x,n\n$5,1\n", "a.csv"), write("x,n\n€5,1\n", "b.csv"))
    rates = bd.as_features(table_of(["5%", "9%", "20%"]))
    with pytest.raises(bd.InputError, match="'x' is in fractions, and in the reference set"):
        bd.nearest_neighbors(rates, queries=table_of([0.05, 0.2]), k=1)
    found = bd.nearest_neighbors(rates, queries=table_of([19.0, 5.0]), k=1, measure="euclidean")
    np.testing.assert_array_equal(found["neighbor"][:, 0], [2, 0])


ONE = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 1}


def test_a_model_of_booleans_takes_yes_and_no_and_a_series_as_one_row(tmp_path, cli):
    rows = pd.DataFrame({"x": ["TRUE", "FALSE"] * 3, "n": np.arange(6) / 99, "y": list("ab") * 3})
    model = bd.tune(rows, label="y", **ONE, out=tmp_path / "model")
    new = pd.DataFrame({"x": ["No", " YES"], "n": [0.0, 0.0]}, ["p", "q"])
    assert bd.predict(model, new)["predicted"].values.tolist() == ["b", "a"]
    assert bd.predict(model, new.loc["q"])["predicted"].to_series().to_dict() == {"q": "a"}
    for name in ("csv", "parquet"):
        SAVERS[name](new.reset_index(drop=True), path := tmp_path / name)
        cli("predict", tmp_path / "model", path, "--no-prefect", "--out", f"{path}.csv", code=0)
        assert pd.read_csv(f"{path}.csv")["predicted"].tolist() == ["b", "a"]
