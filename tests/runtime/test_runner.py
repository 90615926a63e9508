"""Each kind of job from its files to its result, and --previous and --dry-run."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from runtime import hooks
from runtime.job_support import (
    ROWS,
    AtStage,
    Job,
    assert_same_arrays,
    interrupt,
    knn_job,
    run,
)
from scipy.spatial.distance import cdist

from bregdask import InputError, open_result

LABELS = np.where(ROWS[:, 0] > 0, "up", "down")


@pytest.fixture
def table(tmp_path):
    pd.DataFrame(ROWS).add_prefix("x").assign(way=LABELS).to_csv(tmp_path / "t.csv", index=False)
    return str(tmp_path / "t.csv")


@pytest.fixture
def few(tmp_path):
    np.save(tmp_path / "few.npy", ROWS[:20] + 0.1)
    return str(tmp_path / "few.npy")


def result_of(job):
    assert run(job).state == "finished"
    assert run(job).state == "up to date"
    return open_result(job.out).load()


def test_ingest(table, out):
    found = result_of(Job("ingest", sources=[table], label="way", out=str(out)))
    np.testing.assert_array_equal(found["features"], ROWS)
    assert found["label"].values.tolist() == LABELS.tolist()


def test_normals(source, out):
    expected = np.column_stack([2 * ROWS, -np.ones(len(ROWS))])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    found = result_of(Job("normals", sources=[str(source)], out=str(out), cost="l2"))
    np.testing.assert_allclose(found["normal"], expected)


def test_pairwise_against_a_set_without_the_label_column(table, few, out):
    distances = cdist(ROWS, np.load(few))
    job = Job(
        "pairwise", sources=[table], label="last", against=few, measure="euclidean", out=str(out)
    )
    np.testing.assert_allclose(result_of(job)["score"], distances)

    close = job.but(threshold=1.0, out=f"{out}2")
    pairs = result_of(close)
    found = sorted(zip(pairs["left"].values, pairs["right"].values, strict=True))
    assert found == list(map(tuple, np.argwhere(distances <= 1)))


def test_evaluate_on_an_array_with_its_own_labels(table, few, out, tmp_path):
    (tmp_path / "labels.txt").write_text("\n".join(LABELS[:20]))
    job = Job(
        "evaluate",
        sources=[table],
        label="way",
        test=few,
        test_labels=str(tmp_path / "labels.txt"),
        measures=["euclidean"],
        out=str(out),
    )
    predicted = LABELS[cdist(np.load(few), ROWS).argmin(axis=1)]
    assert result_of(job)["accuracy"].item() == np.mean(predicted == LABELS[:20])


def test_diagnose(table, out):
    found = result_of(Job("diagnose", sources=[table], label="way", out=str(out)))
    np.testing.assert_allclose(found["whitening_mean"], ROWS.mean(axis=0))


def test_textures_stored_among_the_images(tmp_path):
    for name in "ab":
        (tmp_path / "images" / name).mkdir(parents=True)
        pixels = np.random.default_rng(ord(name)).integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "images" / name / "1.png")
    inside = tmp_path / "images" / "F.zarr"
    found = result_of(Job("textures", folder=str(tmp_path / "images"), out=str(inside)))
    assert found["label"].values.tolist() == ["a", "b"]


def test_a_result_may_be_built_on_and_replaced_at_once(source, out, tmp_path, undisturbed):
    np.save(tmp_path / "first.npy", ROWS[:200])
    run(knn_job(tmp_path / "first.npy", out, block_rows=100))
    job = knn_job(source, out, block_rows=100, previous=str(out), overwrite=True)
    with pytest.raises(KeyboardInterrupt):
        run(job, AtStage("write", interrupt))
    assert open_result(out).sizes["sample"] == 200

    run(job)
    assert open_result(out).attrs["incremental"]["old_rows"] == 200
    assert_same_arrays(out, undisturbed[0])


def test_a_previous_result_that_cannot_serve_is_explained(source, out, tmp_path, caplog):
    earlier = knn_job(source, tmp_path / "earlier.zarr", block_rows=None)
    job = knn_job(source, out, block_rows=None, previous=earlier.out, overwrite=True)
    run(job)
    with pytest.raises(KeyboardInterrupt):
        run(earlier, AtStage("read", interrupt))
    run(job)
    run(
        Job(
            "normals",
            sources=job.options["sources"],
            cost="tv",
            out=job.out,
            previous=job.out,
            overwrite=True,
        )
    )
    assert re.findall(r"in full, without previous=.*: (.*)\.", caplog.text) == [
        "it is not a bregdask store",
        "it is unfinished",
        "normals does not build on an earlier result",
    ]


def test_a_dry_run_plans_a_huge_job_and_writes_nothing(tmp_path, out):
    # The file is sparse: it takes no room, and reading it all would take minutes.
    x = np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.float32, (100_000_000, 128))
    x[:70_000] = np.random.default_rng(0).normal(size=(70_000, 128))
    outcome = run(knn_job(tmp_path / "huge.npy", out, k=1, block_rows=100_000, dry_run=True))
    assert outcome.state == "planned"
    assert "100,000,000 rows × 128 features" in outcome.out
    assert re.search(r"Strategy +brute.*\nBlocks +1,000 of", outcome.out)
    assert re.search(r"5e\+15 pairs.*\nTasks +500,500", outcome.out)
    assert re.search(r"Output +4 GB.*Peak memory +\d.*Time +about \d", outcome.out, re.DOTALL)
    assert list(tmp_path.iterdir()) == [tmp_path / "huge.npy"]


@pytest.mark.slow
@pytest.mark.parametrize(("width", "prunes"), [(2, True), (40, False)])
@pytest.mark.parametrize("stored", [False, True])
def test_a_dry_run_says_whether_the_run_prunes(tmp_path, out, width, prunes, stored):
    np.save(source := tmp_path / "x.npy", np.random.default_rng(0).normal(size=(50_000, width)))
    if stored:
        source = run(Job("ingest", sources=[str(source)], out=str(tmp_path / "F.zarr"))).url
    plan, sorts = run(knn_job(source, out, block_rows=None, dry_run=True)).out, []
    run(knn_job(source, out, block_rows=None), AtStage("sort", lambda: sorts.append(1)))
    assert bool(re.search("Strategy +pruned", plan)) == bool(sorts) == prunes
    pairs = float(re.search(r"([\d.e+]+) pairs", plan)[1])
    assert pairs < 50_000**2 / 20 if prunes else pairs == 50_000**2 / 2


def test_a_dry_run_of_tune_counts_every_transform_and_fold(table, out):
    how = {"measures": ["euclidean"], "transforms": ["none", "range", "relevance"]}
    job = Job("tune", sources=[table], label="way", out=str(out), dry_run=True, **how)
    # Two searches take each pair once, and the five folds take each both ways.
    assert f"{2 * 240**2 / 2 + 240**2:.3g} pairs" in run(job).out


def test_a_dry_run_gives_the_size_that_the_run_then_writes(table, few, out):
    job = Job("pairwise", sources=[table], label="way", against=few, out=str(out), dry_run=True)
    assert re.search(r"Output +38\.4 kB", run(job).out)
    assert result_of(job.but(dry_run=False))["score"].nbytes == 38_400


def test_a_dry_run_counts_a_labelled_test_set(table, out):
    job = Job("evaluate", sources=[table], label="way", test=table, out=str(out), dry_run=True)
    assert re.search(r"240 rows × 5 features, and (about )?240 queries", run(job).out)


def test_blocks_that_no_worker_can_hold_are_refused(tmp_path, out):
    np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.uint8, (10**8, 1000))
    with pytest.raises(InputError, match=r"need [\d.]+ [TP]B.*limit of"):
        run(knn_job(tmp_path / "huge.npy", out, block_rows=10**8, dry_run=True))


def test_a_matrix_of_too_many_blocks_is_refused(source, out, monkeypatch):
    hooks.replace(monkeypatch, max_dense_blocks=15)
    with pytest.raises(InputError, match="in 16 blocks, and the limit is 15"):
        run(Job("pairwise", sources=[str(source)], out=str(out), block_rows=60))
    assert not out.exists()
