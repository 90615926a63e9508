"""Categories, text, dates, gaps and ids, with no option for any of them."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import bregdask as bd

ONE = {"measures": "euclidean", "transforms": "standard", "votes": "uniform", "k": 1}
FLAGS = ("--measure", "euclidean", "--transform", "standard", "--vote", "uniform", "-k", "1")


def customers(rows=120, seed=0):
    random = np.random.default_rng(seed)
    churn = random.choice(["yes", "no"], rows)
    mood = {"yes": ["awful slow", "broken and late"], "no": ["lovely quick", "great and kind"]}
    filler = ["service", "delivery", "staff", "parcel", "website", "price", "box", "help"]
    joined = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 900, rows), "D")
    table = {
        "customer": [f"C-{n:04}" for n in random.permutation(5000)[:rows]],
        "plan": random.choice(["basic", "plus", "pro", ""], rows),
        "spent": [f"${n:,.2f}" for n in random.uniform(5, 5000, rows)],
        "joined": joined.strftime("%d/%m/%Y"),
        "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 80, rows)),
        "review": [
            f"{random.choice(mood[c])}, {' '.join(random.choice(filler, 3))}" for c in churn
        ],
        "blank": "",
        "country": "Peru",
        "churn": churn,
    }
    return pd.DataFrame(table)


def types_of(model):
    return dict(zip(model["column"].values, model["column_type"].values, strict=True))


TYPES = {"spent": "number", "age": "number", "plan": "category", "joined": "date", "review": "text"}
TYPES |= dict.fromkeys(["customer", "blank", "country", "churn"], "unused")


def test_a_table_goes_from_its_file_to_predictions(tmp_path, command, out):
    table = customers()
    table.to_csv(train := tmp_path / "train.csv", index=False)
    table[:9].to_parquet(test := tmp_path / "test.parquet")
    printed = command("tune", train, *FLAGS, label="churn", test=test, out=out)
    assert "What each column became" in printed
    assert "it is an id" in printed
    model = bd.open_result(out)
    assert types_of(model) == TYPES
    assert model["test_accuracy"] == 1

    # Training rows are their own nearest neighbours only if each column is read alike.
    new = table[5:12].drop(columns=["churn", "blank"]).assign(extra="word").iloc[:, ::-1]
    typed = new.assign(joined=pd.to_datetime(new["joined"], dayfirst=True))
    new.to_csv(tmp_path / "new.csv", index=False, sep=";")
    typed.to_parquet(tmp_path / "new.parquet", index=False)
    found = [bd.predict(model, rows) for rows in (new, typed, new.to_dict("records"))]
    for name in ("new.csv", "new.parquet"):
        command("predict", out, tmp_path / name, out=tmp_path / f"{name}.zarr")
        found.append(bd.open_result(tmp_path / f"{name}.zarr"))
    for each in found:
        assert each["neighbor"].values[:, 0].tolist() == list(range(5, 12))
        assert not each["score"].values.any()
        assert each["kept"].values[:, 0].tolist() == new["customer"].tolist()


def test_a_frame_needs_only_its_label():
    table = customers().assign(shop=np.arange(120) % 7, junk=1)
    how = {"label": "churn", "group": "shop", "id": "customer", "drop": "junk"}
    model = bd.tune(table, **how, test=customers(30, 1).assign(shop=9), **ONE)
    assert types_of(model) == TYPES | {"shop": "unused", "junk": "unused"}
    assert model["test_accuracy"] > 0.7  # Only the reviews tell.
    assert bd.predict(model, table[3:4])["score"].item() == 0
    numbers = bd.tune(table.drop(columns="churn"), target="spent", **ONE)
    assert bd.predict(numbers, table[:1])["predicted"].item() == pytest.approx(
        float(table["spent"][0].strip("$").replace(",", ""))
    )


def test_files_frames_and_stores_give_the_same_features(tmp_path, shrink):
    table = customers()
    expected = bd.as_features(table, "churn", infer=True)
    shrink(chunk_rows=50, text_block=3000)
    table[:70].to_csv(tmp_path / "a.csv", index=False)
    table[70:].to_excel(tmp_path / "b.xlsx", index=False)
    sources = tmp_path / "a.csv", tmp_path / "b.xlsx"
    read = bd.read_features(sources, label="churn", infer=True, out=tmp_path / "all.zarr")
    again = bd.read_features(tmp_path / "all.zarr", classes="yes,no")
    for found in (read, again):
        assert found["feature"].values.tolist() == expected["feature"].values.tolist()
        np.testing.assert_allclose(found["features"], expected["features"], atol=1e-6)


def test_other_commands_name_every_column_of_text(tmp_path, refusal):
    customers().to_csv(tmp_path / "t.csv", index=False)
    customers().to_parquet(tmp_path / "t.parquet")
    with pytest.raises(bd.InputError) as caught:
        bd.as_features(customers(), "churn")
    for message in (
        *(refusal(path, label="churn") for path in tmp_path.iterdir()),
        str(caught.value),
    ):
        assert all(f"'{t}'" in message for t in ("customer", "plan", "joined", "review"))


def days(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp() / 86400


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        *((cell, (2024, 1, 31)) for cell in ["2024-01-31", "2024/1/31", "31/01/2024", "1/31/24"]),
        *((cell, (2024, 1, 31)) for cell in ["31.01.2024", "31-Jan-24", "31st January 2024"]),
        *((cell, (2024, 1, 31)) for cell in ["Wednesday, January 31, 2024", "20240131"]),
        ("Sep 1999", (1999, 9, 1)),
        ("12/31/99 12:05 AM", (1999, 12, 31, 0, 5)),
        ("1/31/2024 1:05:09 pm", (2024, 1, 31, 13, 5, 9)),
        ("2024-01-31T23:30:00.250-05:30", (2024, 2, 1, 5)),
    ],
)
def test_dates_in_their_usual_spellings(cell, moment):
    found = bd.as_features(pd.DataFrame({"when": [cell]}), date="when")
    assert found["features"].item() == pytest.approx(days(*moment), abs=1e-9)


def test_a_date_has_the_cycles_that_its_rows_differ_in():
    mondays = pd.date_range("2020-01-06", periods=120, freq="7D")
    found = bd.as_features(pd.DataFrame({"d": mondays}), infer=True)
    assert found["feature"].values.tolist() == ["d: days", "d: year sine", "d: year cosine"]
    angles = 2 * np.pi * (mondays.day_of_year - 1) / 365.25
    np.testing.assert_allclose(found["features"][:, 1], np.sin(angles), atol=0.02)


def test_day_and_month_are_never_guessed(write, refusal, shrink):
    shrink(text_block=500)
    unclear = "d,n\n" + "01/02/2024,1\n" * 250
    assert "'01/02/2024' could have the day or the month" in refusal(write(unclear), infer=True)
    for content, options, month in (
        (unclear, {"day_first": False}, (1, 2)),
        (unclear + "13/02/2024,1\n", {}, (2, 1)),
    ):
        found = bd.read_features(write(content), date="d", **options)
        assert found["features"].sel(feature="d: days")[0] == days(2024, *month)
    assert "has the day first" in refusal(write(unclear + "13/2/24,1\n2/13/24,1\n"), infer=True)
    message = refusal(write(unclear + "30/02/2024,1\n"), infer=True, day_first=True)
    assert "(line 252), column 'd': '30/02/2024' is not a date" in message


def test_a_few_words_among_numbers_are_named(write, refusal):
    weights = "w,n\n" + "".join(f"{(n * 37) % 101}.5,1\n" for n in range(40))
    assert "column 'w': '12 kg' is not a number" in refusal(write(weights + "12 kg,1"), infer=True)
    doors = bd.read_features(write("doors,n\n" + "2,1\n4,0\n5+,1\n" * 9), infer=True)
    assert doors["feature"].values.tolist() == ["n", "doors=2", "doors=4", "doors=5+"]


def test_thousands_of_categories_take_few_features():
    codes = np.random.default_rng(0).integers(0, 2000, 8000)
    x = bd.as_features(pd.DataFrame({"shop": [f"S{n}" for n in codes]}), infer=True)["features"]
    assert x.shape == (8000, 30)
    distinct = np.unique(np.column_stack([codes, x]), axis=0)
    assert len(distinct) == len(set(codes)) == len(np.unique(x, axis=0))


def test_names_that_are_spelt_alike_are_near():
    names = ["Maria Fernandez", "Jonathan Smith", "Wei Zhang", "Olga Petrova"]
    known = bd.as_features(pd.DataFrame({"name": names}), text="name")
    asked = pd.DataFrame({"name": ["olga PETROV", "Fernández, María", "Jon Smith"]})
    found = bd.nearest_neighbors(known, queries=asked, k=1, measure="cosine")
    assert found["neighbor"].values[:, 0].tolist() == [3, 0, 1]


def test_a_hold_out_has_no_part_in_the_words():
    table = customers()[["review", "churn"]]
    table["review"] += [f" {n:03}x{n:03}x" * 2 for n in np.arange(120) // 2]
    whole = bd.as_features(table, "churn", text="review")
    found = bd.evaluate(whole, measures="euclidean", holdout=0.5)
    alone = bd.as_features(table.drop(index=found["sample"].values), "churn", text="review")
    np.testing.assert_array_equal(found["ngram_bucket"], alone["ngram_bucket"])


def test_a_numeric_id_is_set_aside_unless_it_is_named(write):
    path = write("PassengerId,x\n" + "".join(f"{(n * 7) % 31},{n % 3}\n" for n in range(31)))
    assert bd.read_features(path, infer=True)["feature"].values.tolist() == ["x"]
    assert bd.read_features(path, infer=True, numeric="PassengerId").sizes["feature"] == 2


def test_gaps_in_plain_numbers_are_filled_unless_rows_are_to_be_skipped(write):
    path = write("a,b\n1,5\n,6\n4,2\n9,0\n")
    assert bd.read_features(path, infer=True)["features"].values[1].tolist() == [4, 6]
    assert bd.read_features(path, infer=True, invalid="skip").sizes["sample"] == 3


def test_a_kept_column_can_be_a_feature(tmp_path, result):
    table = customers(40)[["spent", "review", "churn"]]
    table.to_csv(path := tmp_path / "t.csv", index=False)
    how = {"keep": ["spent", "review"], "numeric": "spent", "text": "review"}
    model = result("tune", path, *FLAGS, label="churn", **how)
    assert types_of(model) == {"spent": "number", "review": "text", "churn": "unused"}
    from_file = result("predict", tmp_path / "R.zarr", path, out=tmp_path / "p.zarr")
    in_memory = bd.predict(bd.tune(bd.as_features(table, "churn", **how), **ONE), table)
    for found in (from_file, in_memory):
        assert found["kept"].values.tolist() == table[how["keep"]].to_numpy().tolist()
        assert not found["score"].values.any()


def test_a_dry_run_counts_on_the_encoded_columns(tmp_path, command, out):
    customers().to_csv(path := tmp_path / "t.csv", index=False)
    assert "120" in command("tune", path, *FLAGS, "--dry-run", label="churn", out=out)
    assert not out.exists()


def test_dots_put_the_day_first_whatever_order_other_dates_have():
    def read(*cells, **options):
        found = bd.as_features(pd.DataFrame({"d": cells}), date="d", **options)
        return found["features"].sel(feature="d: days").values.tolist()

    assert read("01.02.2024") == [days(2024, 2, 1)]
    assert read("01.02.24", "01/02/24", day_first=False) == [days(2024, 2, 1), days(2024, 1, 2)]
    with pytest.raises(bd.InputError, match=r"'01\.31\.2024' is not a date\. Write it as"):
        read("01.02.2024", "01.31.2024")
