"""Reading the columns of `same` and `time`."""

import datetime

import numpy as np
import pandas as pd
import pytest

import bregdask as bd

# In each, the second is the earliest and the first the latest.
SPELLINGS = [
    ["10", "-3", "9"],
    ["1e3", "2.5", "999"],
    ["1700000000000000003", "1700000000000000001", "1700000000000000002"],
    ["20240201", "20231231", "20240131"],
    ["2024-02-01", "2023-12-31 23:59", "2024-01-31T08:00:00"],
    ["01/02/2024", "13/01/2024", "14/01/2024"],
    ["02/01/2024", "01/13/2024", "01/14/2024"],
    ["1 Feb 2024", "Dec 31, 2023", "Jan 2024"],
    ["2024-01-01 09:00:00Z", "2024-01-01 10:00:00+03:00", "2024-01-01 03:00:00-05:00"],
    ["2024-01-01 09:00:00.3", "2024-01-01 09:00:00.000001", "2024-01-01 09:00:00.25"],
]
EARLIER = [[1, 2], [-1, -1], [1, -1]]


def neighbours(features):
    return bd.nearest_neighbors(features, "euclidean", 2)["neighbor"].values.tolist()


def table(times, **more):
    return pd.DataFrame({"x": [0.5, 1.5, 2.5], "when": times, **more})


@pytest.mark.parametrize("times", SPELLINGS)
def test_times_are_numbers_or_dates_in_their_usual_spellings(times, tmp_path):
    table(times).to_csv(tmp_path / "a.csv", index=False)
    assert neighbours(bd.read_features(tmp_path / "a.csv", time="when")) == EARLIER
    assert neighbours(bd.as_features(table(times), time="when")) == EARLIER


DAYS = pd.to_datetime(["2024-02-01", "1969-12-31", "2024-01-31"])


@pytest.mark.parametrize(
    "times",
    [DAYS, DAYS.tz_localize("Asia/Tokyo"), DAYS.date, [2.125, -1.5, 2.0], np.uint8([3, 1, 2])],
)
def test_typed_times_go_through_parquet_and_stores(times, tmp_path):
    table(times).to_parquet(tmp_path / "a.parquet")
    bd.read_features(tmp_path / "a.parquet", time="when", out=tmp_path / "read")
    bd.save(given := bd.as_features(table(times), time="when"), tmp_path / "saved")
    assert neighbours(given) == EARLIER
    for name in ("read", "saved"):
        assert neighbours(bd.read_features(tmp_path / name)) == EARLIER
        assert neighbours(bd.read_features(tmp_path / name, time="when", scale=2)) == EARLIER


def test_durations_and_decimal_commas(tmp_path):
    spans = [datetime.timedelta(hours=hours) for hours in (30, 1, 5)]
    assert neighbours(bd.as_features(table(spans), time="when")) == EARLIER
    table([10.5, 2.25, 9]).to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    assert neighbours(bd.read_features(tmp_path / "a.csv", time="when")) == EARLIER


@pytest.mark.parametrize(
    ("times", "problem"),
    [
        (["1", "", "2"], r"[Rr]ow 1.*column 'when': the time is missing"),
        (["1", "2", "soon"], r"[Rr]ow 2.*column 'when': 'soon' is not a date or a number"),
        (["01/02/2024", "03/02/2024", "02/02/2024"], "could have the day or the month first"),
        (["2024-01-31", "2024-02-01", "7"], r"row 2.*the time is 7, and at .*row 0.*2024-01-31"),
    ],
)
def test_a_time_that_cannot_be_placed_is_named(times, problem, tmp_path):
    table(times).to_csv(tmp_path / "a.csv", index=False)
    for read, source in ((bd.read_features, tmp_path / "a.csv"), (bd.as_features, table(times))):
        with pytest.raises(bd.InputError, match=problem):
            neighbours(read(source, time="when"))


def test_rows_without_a_value_or_a_time_can_be_skipped(tmp_path):
    table(["1", "2", ""], shop=["", "a", "a"]).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(bd.InputError, match="column 'shop': the value is missing"):
        bd.read_features(path, same="shop", time="when")
    features = bd.read_features(path, same="shop", time="when", invalid="skip")
    assert features["skipped_row"].values.tolist() == [0, 2]


def test_values_are_compared_as_labels_are(caplog):
    frame = table([7, 7, 7], shop=["Oak St", "oak st ", "Elm St"])
    found = bd.nearest_neighbors(frame, "euclidean", same="shop")
    assert found["neighbor"].values.ravel().tolist() == [1, 0, -1]
    assert "Among the values of same=" in caplog.text
    assert neighbours(bd.as_features(frame, same="shop", exact_labels=True)) == [[-1, -1]] * 3
    numbered, written = (
        bd.as_features(frame[["x"]], same=s) for s in ([7, 8, 9], ["8", "007", "9.0"])
    )
    found = bd.nearest_neighbors(numbered, "euclidean", 1, written)
    assert found["neighbor"].values.ravel().tolist() == [1, -1, 2]


def test_a_column_of_times_may_be_a_feature_too(tmp_path):
    table(SPELLINGS[5]).to_csv(tmp_path / "a.csv", index=False)
    for read, source in (
        (bd.read_features, tmp_path / "a.csv"),
        (bd.as_features, table(SPELLINGS[5])),
    ):
        features = read(source, time="when", date="when")
        assert features.sizes["feature"] > 1
        assert np.sort(neighbours(features)).tolist() == np.sort(EARLIER).tolist()
