"""Python can do what the command line can: store, resume, build on a result, and report."""

import inspect
import io
import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from distributed import Client

import bregdask as bd
from bregdask._api import COMMANDS
from bregdask._options import Reading
from bregdask._runtime import progress
from bregdask._runtime.output.checkpoints import StoredCheckpoints
from bregdask_flows._cli import main

pytestmark = pytest.mark.slow  # many whole jobs, or large inputs

X = np.random.default_rng(0).lognormal(size=(120, 4))
FEATURES = bd.as_features(X, np.where(X[:, 0] > 1, "big", "small"))
CALLS = {
    "normals": lambda **options: bd.normals(X, "entropy", **options),
    "pairwise": lambda **options: bd.pairwise(X, X[:7], **options),
    "pairs": lambda **options: bd.close_pairs(X, 0.99, **options),
    "knn": lambda **options: bd.nearest_neighbors(X, k=3, queries=X[:9], **options),
    "evaluate": lambda **options: bd.evaluate(FEATURES, ["cosine", "mahalanobis"], 3, **options),
    "diagnose": lambda **options: bd.diagnose(FEATURES, **options),
}


def power(exponent):
    return bd.Cost(
        "power", lambda x: (x**exponent).sum(axis=1), lambda x: exponent * x ** (exponent - 1)
    )


def assert_same(stored, expected):
    """Stores hold text in another dtype, and a saved array is named."""
    if isinstance(expected, xr.DataArray):
        stored, expected = stored.to_dataset(), expected.to_dataset()
    assert stored.variables.keys() == expected.variables.keys()
    for name, variable in expected.variables.items():
        np.testing.assert_equal(stored[name].values.tolist(), variable.values.tolist(), name)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    def run(*words, code=0):
        with pytest.raises(SystemExit) as stop:
            main(words)
        printed = capsys.readouterr()
        assert stop.value.code == code, printed.err
        return printed.err if code else printed.out

    return run


@pytest.fixture
def saved(monkeypatch):
    """The names of the checkpoints made. The run is interrupted when there are `saved.limit`."""

    class Saved(list):
        limit = None

    names, save = Saved(), StoredCheckpoints.save

    def recorded(checkpoints, name, blocks):
        handles = save(checkpoints, name, blocks)
        names.append(name)
        if len(names) == names.limit:
            raise KeyboardInterrupt
        return handles

    monkeypatch.setattr(StoredCheckpoints, "save", recorded)
    return names


@pytest.mark.parametrize("kind", CALLS)
def test_out_stores_what_the_call_returns_without_it(kind, cli):
    assert_same(CALLS[kind](out=Path("r.zarr")), CALLS[kind]())
    assert json.loads(cli("show", "r.zarr", "--format", "json"))["kind"] == kind


@pytest.mark.parametrize("kind", ["pairs", "knn", "evaluate", "diagnose"])
def test_save_keeps_every_variable(kind, cli):
    bd.save(result := CALLS[kind](), "r.zarr")
    assert_same(bd.open_result("r.zarr"), result)
    CALLS[kind](out="job.zarr")
    assert cli("show", "r.zarr") == cli("show", "job.zarr")
    assert not Path("r.zarr/_work").exists()


@pytest.mark.parametrize("labels", [X[:, 0] > 1, (X[:, 0] > 1) * 7, FEATURES["label"].values])
@pytest.mark.parametrize("how", ["out", "save"])
def test_the_reading_commands_take_a_store_from_python(how, labels, cli):
    features = bd.as_features(X, labels)
    result = bd.evaluate(features, "cosine", 2, out="r.zarr" if how == "out" else None)
    if how == "save":
        bd.save(result, "r.zarr")
    assert f"{float(result['accuracy'][0]):.2%}" in cli("show", "r.zarr")
    listed = json.loads(cli("neighbors", "r.zarr", "5", "--format", "json"))
    assert [row["neighbor"] for row in listed] == result["neighbor"].values[0, 5].tolist()
    cli("report", "r.zarr", "--out", "stored.html")
    assert bd.report(result, "direct.html") == Path("direct.html").stat().st_size
    for page in ("stored.html", "direct.html"):
        assert "cosine classifies" in Path(page).read_text()


def test_a_saved_feature_set_is_a_source_and_the_command_line_finds_the_result_up_to_date(cli):
    bd.save(FEATURES, "f.zarr")
    created = bd.nearest_neighbors(bd.read_features("f.zarr"), out="r.zarr").created
    cli("knn", "f.zarr", "--out", "r.zarr", "--no-prefect")
    assert bd.open_result("r.zarr").created == created


def test_save_replaces_only_a_store_of_ours_and_only_if_asked():
    stored = bd.nearest_neighbors(X, out="r.zarr")
    with pytest.raises(bd.InputError, match="overwrite=True"):
        bd.save(stored, "r.zarr")
    bd.save(stored.isel(sample=slice(9)), "r.zarr", overwrite=True)
    assert_same(bd.open_result("r.zarr"), bd.nearest_neighbors(X).isel(sample=slice(9)))
    with pytest.raises(bd.InputError, match="saved from Python"):
        bd.nearest_neighbors(X, out="r.zarr")
    with pytest.raises(bd.InputError, match="is not a bregdask store"):
        bd.save(FEATURES, ".", overwrite=True)


def test_save_refuses_what_could_not_be_read_back():
    with pytest.raises(bd.InputError, match="give out= to pairwise"):
        bd.save(bd.pairwise(X), "r.zarr")
    with pytest.raises(bd.InputError, match="select with a list"):
        bd.save(CALLS["evaluate"]().sel(measure="cosine"), "r.zarr")
    assert not Path("r.zarr").exists()


@pytest.mark.parametrize("measure", [lambda: "euclidean", lambda: power(4).angle])
def test_an_interrupted_call_resumes_and_a_finished_one_is_not_repeated(measure, saved):
    def evaluate(out):
        return bd.evaluate(FEATURES.copy(deep=True), measure(), 3, block_rows=20, out=out)

    expected, whole = evaluate("whole.zarr"), list(saved)
    saved.clear()
    saved.limit = 3
    assert len(whole) > saved.limit
    with pytest.raises(KeyboardInterrupt):
        evaluate("r.zarr")
    with pytest.raises(bd.InputError, match="unfinished"):
        bd.open_result("r.zarr")
    assert_same(evaluate("r.zarr"), expected)
    assert_same(evaluate("r.zarr"), expected)
    assert saved == whole


def test_other_rows_options_or_code_of_a_cost_are_another_job():
    bd.nearest_neighbors(X, power(4).angle, out="r.zarr")
    for x, cost, k in [(X + 1, power(4), 1), (X, power(2), 1), (X, power(4), 2)]:
        with pytest.raises(bd.InputError, match="another out=, or replace it with overwrite=True"):
            bd.nearest_neighbors(x, cost.angle, k, out="r.zarr")
    replaced = bd.nearest_neighbors(X, power(2).angle, out="r.zarr", overwrite=True)
    np.testing.assert_array_equal(
        replaced["neighbor"], bd.nearest_neighbors(X, "angle-l2")["neighbor"]
    )


@pytest.mark.parametrize("out", [None, "new.zarr"])
@pytest.mark.parametrize("as_path", [True, False])
def test_previous_is_built_on(as_path, out):
    old = bd.evaluate(FEATURES.isel(sample=slice(100)), "cosine", 3, out="old.zarr")
    new = bd.evaluate(FEATURES, "cosine", 3, previous="old.zarr" if as_path else old, out=out)
    assert new.incremental["old_rows"] == 100
    assert_same(new, bd.evaluate(FEATURES, "cosine", 3))


def test_a_previous_result_that_was_never_stored_is_explained(caplog):
    found = bd.nearest_neighbors(X, previous=bd.nearest_neighbors(X[:100]))
    assert "incremental" not in found.attrs
    assert "or without out=" in caplog.text


def test_out_uses_the_current_client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with Client(n_workers=1, threads_per_worker=1, processes=False, **loopback) as client:
        found = bd.nearest_neighbors(X, power(4).angle, out="r.zarr")
        tasks = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
        assert {"digest", "check-rows"} <= set(tasks)
        assert client.status == "running"
    assert_same(found, bd.nearest_neighbors(X, power(4).angle))


def test_a_message_spells_options_for_its_reader_and_leaves_the_users_text(cli, caplog):
    Path("--drop k=.csv").write_text("--invalid skip,scale=,id\n1,2,3\nx,4,5\n")
    with pytest.raises(bd.InputError) as raised:
        bd.read_features("./--drop k=.csv")
    from_a_worker = pickle.loads(pickle.dumps(raised.value))
    printed = cli("ingest", "./--drop k=.csv", "--out", "f.zarr", "--no-prefect", code=2)
    assert (str(from_a_worker), from_a_worker.marked) == (str(raised.value), raised.value.marked)
    assert str(raised.value).endswith("or drop=, or leave such rows out with invalid='skip'.")
    assert printed.endswith("or --drop, or leave such rows out with --invalid skip.\n")
    for message in (str(raised.value), printed):
        assert "--drop k=.csv" in message
        assert "column '--invalid skip'" in message

    bd.read_features("./--drop k=.csv", invalid="skip")
    assert "add drop='id'." in caplog.text
    skipping = ("--invalid", "skip", "-k", "9", "--out", "r.zarr", "--no-prefect")
    assert "add --drop id." in cli("knn", "./--drop k=.csv", *skipping, code=2)


def test_a_misspelled_keyword_of_as_features_names_the_right_one():
    with pytest.raises(bd.InputError, match="Did you mean 'labels'"):
        bd.as_features(X, label=X[:, 0])


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("textures", bd.textures),
        ("normals", bd.normals),
        ("pairwise", bd.close_pairs),
        ("knn", bd.nearest_neighbors),
        ("duplicates", bd.duplicates),
        ("evaluate", bd.evaluate),
        ("diagnose", bd.diagnose),
    ],
)
def test_a_function_has_its_commands_options_and_defaults(command, function):
    # Python reads with read_features, and runs on the client that is current.
    elsewhere = {*Reading.model_fields, "sources", "test_labels", "scheduler", "wait", "dry_run"}
    parameters = inspect.signature(function).parameters
    for name, field in COMMANDS[command].model_fields.items():
        if name not in elsewhere - {"invalid"}:
            default = parameters[name].default
            assert default in (None, inspect.Parameter.empty) or default == field.default, name


@pytest.mark.parametrize(
    ("terminal", "quiet_seconds", "shown"), [(True, 0, True), (True, 1e9, False), (False, 0, False)]
)
def test_only_a_long_call_in_a_terminal_shows_progress(terminal, quiet_seconds, shown, monkeypatch):
    screen, streams = io.StringIO(), set()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)

    def gradient(x):
        streams.add((sys.stdout, sys.stderr))
        return 2 * x

    bd.nearest_neighbors(
        X, bd.Cost("square", lambda x: (x**2).sum(axis=1), gradient).angle, block_rows=30
    )
    assert streams == {(sys.stdout, screen)}
    if shown:
        assert re.search("Check the rows .*100%", screen.getvalue())
        assert screen.getvalue().endswith("\x1b[2K")  # which erases the line
    else:
        assert screen.getvalue() == ""
