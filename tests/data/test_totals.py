"""Rows that sum up others are no samples, and a class that is only named so stays."""

import numpy as np
import pandas as pd
import pytest

import bregdask as bd

TREES = pd.DataFrame(np.random.default_rng(0).normal(5, 2, (30, 3)).round(2), columns=list("abc"))
TREES["kind"] = np.repeat(["ash", "elm", "oak"], 10)


def row(rows, name, how="sum"):
    return rows[list("abc")].agg([how]).round(2).assign(kind=name)


def with_subtotals(name):
    parts = [[rows, row(rows, name.format(kind))] for kind, rows in TREES.groupby("kind")]
    return [part for pair in parts for part in pair]


@pytest.fixture
def saved(write):
    return lambda *parts: write(pd.concat(parts).to_csv(index=False))


@pytest.mark.parametrize(
    "parts",
    [
        [TREES, row(TREES, "Total")],
        [TREES, row(TREES, "TOTALS:").assign(b=np.nan)],
        [TREES, row(TREES, "")],
        [TREES, row(TREES, "Yhteensä")],
        [TREES, row(TREES, "Sum"), row(TREES, "Average", "mean")],
        [TREES, row(TREES, "", "mean")],
        [row(TREES, "Total"), TREES],
        [*with_subtotals("{} Total"), row(TREES, "Grand Total")],
        [*with_subtotals("Subtotal"), row(pd.concat([TREES, TREES]), "Total")],
    ],
)
@pytest.mark.parametrize("block", [100, 2**20])
def test_rows_that_sum_up_others_are_skipped(saved, parts, shrink, block, caplog):
    shrink(text_block=block)
    found = bd.read_features(saved(*parts), label="kind")
    assert found["features"].values.tolist() == TREES[list("abc")].values.tolist()
    extra = ~pd.concat(parts)["kind"].isin(TREES["kind"])
    assert found["skipped_row"].values.tolist() == np.flatnonzero(extra).tolist()
    assert "Skipped the rows that sum up others" in caplog.text


def test_in_other_columns_and_formats(saved, tmp_path):
    whole = pd.concat([TREES, row(TREES, "Total")], ignore_index=True)
    assert bd.read_features(saved(whole), drop="kind").sizes["sample"] == 30
    numbered = whole.assign(n=[*range(30), "Total"], kind=[*TREES["kind"], ""])
    assert bd.read_features(saved(numbered), id="n", label="kind").sizes["sample"] == 30
    assert bd.read_features(saved(numbered), label="kind").sizes["sample"] == 30
    for name in ("1.parquet", "2.parquet"):
        whole.to_parquet(tmp_path / name)
    assert bd.read_features(tmp_path / "*.parquet", label="kind").sizes["sample"] == 60


@pytest.mark.parametrize("name", ["total", "average"])
def test_a_class_of_that_name_stays(saved, name):
    table = TREES.replace({"kind": {"oak": name}})
    table.iloc[25, :3] = table.iloc[:25, :3].mean()
    assert bd.read_features(saved(table), label="kind").sizes["sample"] == 30
    assert bd.read_features(saved(table, row(table, name)), label="kind").sizes["sample"] == 30
    assert bd.as_features(table, "kind").sizes["sample"] == 30


def test_a_few_rows_that_add_up_by_chance_stay(write):
    assert bd.read_features(write("a,b\n1,0\n0,1\n1,1\n")).sizes["sample"] == 3


@pytest.mark.parametrize("last", [row(TREES[:20], "Total"), row(TREES, "Median", "median")])
def test_a_row_that_does_not_add_up_stops_the_run(saved, refusal, last):
    path = saved(TREES, last)
    assert f"row 30 (line 32): {last['kind'].item()!r} may sum up" in refusal(path, label="kind")
    assert bd.read_features(path, label="kind", invalid="skip").sizes["sample"] == 30
    assert bd.read_features(path, label="kind", exact_labels=True).sizes["sample"] == 31


def test_a_frame_with_a_total_is_refused():
    with pytest.raises(bd.InputError, match=r"Row 30 \('.*'\) sums up other rows"):
        bd.as_features(pd.concat([TREES, row(TREES, "Total")]), "kind")
