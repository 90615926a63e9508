"""`tune` and `predict` on the command line."""

import shutil
from contextlib import chdir
from pathlib import Path

import naive
import numpy as np
import pandas as pd
import pytest

import bregdask as bd

pytestmark = pytest.mark.slow  # many whole jobs, or large inputs

X, Y = naive.mixed_units(130)
TABLE = pd.DataFrame(X, columns=list("abcde")).assign(
    kind=np.array(["=1+1", "b", "c, d"])[Y],
    key=[f"{n:03}" for n in range(130)],
    note="text",
    batch=np.arange(130) % 9,
)
READING = "--label kind --id key --drop note --group batch"
CHOICES = "--measure euclidean --transform none,standard -k 1 -k 5 --no-prefect"


@pytest.fixture(scope="module")
def tuned_once(cli, tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("tuned")):
        TABLE[:100].to_csv("old.csv", index=False)
        TABLE[100:].to_csv("new.csv", index=False)
        done = cli(f"tune old.csv {READING} {CHOICES} --out model.zarr", code=0)
        Path("old.csv").unlink()
    return folder, done


@pytest.fixture
def tuned(tuned_once, tmp_path):
    shutil.copytree(tuned_once[0], tmp_path, dirs_exist_ok=True)
    return tuned_once[1]


def predicted(cli, line):
    done = cli(f"predict {line} --out p.parquet --overwrite --no-prefect")
    assert done.code == 0, done.err
    return pd.read_parquet("p.parquet")


def test_tune_prints_the_winner_the_estimate_and_the_gains(tuned):
    model = bd.open_result("model.zarr")
    assert "The winner is 5-NN under euclidean after the transform standard" in tuned.out
    assert (
        "expect an accuracy of {:.2%} (95% interval {:.2%} to {:.2%})".format(
            *(float(model[f"estimate{end}"]) for end in ("", "_low", "_high"))
        )
        in tuned.out
    )
    assert f"{np.diff(model['step_score'])[0]:+.2%}" in tuned.out


def test_new_rows_are_read_as_the_training_set_was_whatever_their_layout(tuned, cli):
    expected = bd.predict("model.zarr", X[100:])
    whole = predicted(cli, "model.zarr new.csv")
    assert whole["predicted"].tolist() == expected["predicted"].values.tolist()
    assert whole["sample"].tolist() == TABLE["key"][100:].tolist()
    TABLE[100:][list("edcba")].to_csv("bare.csv", sep=";", decimal=",", index=False)
    np.save("array.npy", X[100:])
    assert cli(f"ingest new.csv {READING} --out new.zarr --no-prefect").code == 0
    for source in ("bare.csv", "array.npy", "new.zarr"):
        found = predicted(cli, f"model.zarr {source}")
        pd.testing.assert_frame_equal(found.iloc[:, 1:], whole.iloc[:, 1:])


def test_labelled_rows_get_their_accuracy_and_a_store_is_not_made_twice(tuned, cli):
    line = "predict model.zarr new.csv --out p.zarr --no-prefect"
    printed = cli(line).out
    right = bd.open_result("p.zarr")["predicted"].values.astype(object) == TABLE["kind"][100:]
    assert f"The accuracy is {right.mean():.2%} on 30 labelled rows" in printed
    assert "up to date" in cli(line).err


def test_a_csv_keeps_text_from_becoming_a_formula_and_leaves_nothing_behind(tuned, cli):
    line = "predict model.zarr new.csv --out out/p.csv --no-prefect"
    assert "The accuracy is" in cli(line).out
    assert set(pd.read_csv("out/p.csv")["predicted"]) == {"'=1+1", "b", "c, d"}
    assert [path.name for path in Path("out").iterdir()] == ["p.csv"]
    assert "already exists" in cli(line).err
    refused = cli("predict model.zarr new.csv --out new.csv --overwrite --no-prefect")
    assert (refused.code, "is an input" in refused.err) == (2, True)


@pytest.mark.parametrize("through_a_store", [False, True])
def test_a_label_by_position_and_a_scale_carry_over(cli, through_a_store):
    rows = np.column_stack([Y, X])
    for name, part in {"old": rows[:100], "new": rows[100:], "bare": X[100:]}.items():
        np.savetxt(f"{name}.txt", part)
    source = "old.txt --label first --scale 0.001"
    if through_a_store:
        assert cli(f"ingest {source} --out old.zarr --no-prefect").code == 0
        source = "old.zarr"
    choices = "--measure angle-modified-entropy --transform none -k 3 --vote uniform"
    assert cli(f"tune {source} {choices} --out model.zarr --no-prefect").code == 0
    expected = bd.nearest_neighbors(X[:100] * 0.001, "angle-modified-entropy", 1, X[100:] * 0.001)
    assert cli("ingest bare.txt --scale 0.001 --out scaled.zarr --no-prefect").code == 0
    for new in ("new.txt", "bare.txt", "scaled.zarr"):
        assert (
            predicted(cli, f"model.zarr {new}")["nearest"].tolist()
            == expected["neighbor"].values[:, 0].tolist()
        )


@pytest.mark.parametrize("command", ["tune", "evaluate"])
def test_a_result_below_its_target_is_stored_and_shown_and_the_status_is_3(cli, command):
    TABLE.to_csv("all.csv", index=False)
    line = f"{command} all.csv {READING} --measure euclidean -k 1 --out r.zarr --no-prefect"
    for _ in range(2):  # the second time it is up to date
        failed = cli(f"{line} --fail-below 0.99")
        assert (failed.code, "130 samples" in failed.out) == (3, True)
        assert "less than --fail-below 0.99" in failed.err
    assert cli(f"{line} --fail-below 0.1").code == 0


def test_dry_runs_write_nothing(tuned, cli):
    for line in (f"tune new.csv {READING}", "predict model.zarr new.csv"):
        assert "Peak memory" in cli(f"{line} --out x.zarr --dry-run").out
    assert not Path("x.zarr").exists()


def test_both_run_as_flows(tuned, api):
    line = f"bregdask tune new.csv {READING} --measure cosine -k 3 --out m.zarr --fail-below 1"
    code, out, err = api.programs.run(line)
    assert (code, "On new rows" in out) == (3, True), err
    code, out, err = api.programs.run("bregdask predict m.zarr new.csv --out p.csv")
    assert (code, "30 rows classified" in out, len(pd.read_csv("p.csv"))) == (0, True, 30), err


def test_columns_given_by_position_are_found_again_by_their_headers(cli):
    TABLE[["batch", *"abcde", "kind"]][:100].to_csv("old.csv", index=False)
    assert cli(f"tune old.csv --label last --drop 1 {CHOICES} --out model.zarr").code == 0
    expected = bd.predict("model.zarr", X[100:])["predicted"].values.tolist()
    for columns in (["kind", *"edcba", "batch"], [*"abcde", "kind"]):
        TABLE[columns][100:].to_csv("new.csv", index=False)
        assert predicted(cli, "model.zarr new.csv")["predicted"].tolist() == expected


def test_a_store_is_not_given_the_name_of_a_table(tuned, cli):
    for line in ("predict model.zarr new.csv --out p.xlsx", f"tune new.csv {READING} --out m.csv"):
        refused = cli(f"{line} --no-prefect")
        assert (refused.code, "names a file" in refused.err) == (2, True)


def test_a_table_replaces_no_input_and_can_be_planned(tuned, cli):
    for out, why in (("new.csv", "is an input"), ("model.zarr/p.csv", "lies inside the store")):
        refused = cli(f"predict model.zarr new.csv --out {out} --overwrite --no-prefect")
        assert (refused.code, why in refused.err) == (2, True)
    assert "Measures" in cli("predict model.zarr new.csv --out planned.csv --dry-run").out


def test_a_scheduled_prediction_takes_the_newest_model_and_is_checked_against_it(tuned, cli):
    for day, k in ((1, 1), (2, 3)):
        out = f"r/nightly/2026-01-0{day}T000000Z.zarr"
        assert (
            cli(f"tune new.csv {READING} --measure cosine -k {k} --out {out} --no-prefect").code
            == 0
        )
    assert "by 3-NN" in cli("predict r/nightly new.csv --out p.zarr --no-prefect").out
    job = 'root = "r"\n[jobs.p]\ncommand = "predict"\ninterval = "1h"\nmodel = "r/nightly"\n'
    Path("jobs.toml").write_text(job + 'sources = "new.csv"')
    assert cli("serve jobs.toml --check").code == 0
    Path("idle.toml").write_text(job + 'sources = "none-yet-*.csv"\nonly_new = true')
    assert cli("serve idle.toml --check").code == 0
    TABLE.drop(columns="b").to_csv("new.csv", index=False)
    assert "lacks 'b'" in cli("serve jobs.toml --check").err


def test_predict_needs_the_columns_of_the_model_and_no_others(tuned, cli):
    rows = TABLE[100:].assign(a=np.arange(30))
    rows.to_csv("rising.csv", index=False)
    assert "--drop" not in cli("predict model.zarr rising.csv --out p.csv --no-prefect").err
    for cell in ("", "high"):
        rows.assign(b=[1] * 29 + [cell]).to_csv("bad.csv", index=False)
        refusal = cli("predict model.zarr bad.csv --out q.csv --no-prefect").err
        assert "column 'b'" in refusal
        assert "Give it a number, or leave such rows out" in refusal
    rows.assign(remark=[1] * 29 + ["high"]).to_csv("extra.csv", index=False)
    cli("predict model.zarr extra.csv --out q.csv --no-prefect")
    assert pd.read_csv("q.csv").equals(pd.read_csv("p.csv"))


def test_a_warning_that_is_logged_and_stored_is_printed_once(cli):
    TABLE.assign(a=TABLE["a"] * 1e9).to_csv("t.csv", index=False)
    for _ in ("computed", "up to date"):
        done = cli(f"evaluate t.csv {READING} --measure euclidean --out r.zarr --no-prefect")
        assert (done.out + done.err).count("Feature 'a' varies") == 1
