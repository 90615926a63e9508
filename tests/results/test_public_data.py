import numpy as np
from results.handmade import saved, shown

import bregdask as bd


def test_table_1_has_no_clear_winner_and_one_measure_decided_by_ties(cli, data, tmp_path):
    features = bd.read_features(
        data / "gesture/a1_raw.csv",
        label="phase",
        drop=["timestamp"],
        classes=["Preparation", "Hold"],
        scale=1e7,
    )
    result = bd.evaluate(features, measures=["cosine", "angle-entropy", "angle-tv"])
    text = cli("show", saved(result, tmp_path / "table1.zarr"), code=0).out
    assert "No clear winner: cosine and angle-entropy cannot be told apart." in text
    assert "angle-tv is decided by ties: its 1-NN count is anywhere from 14 to 201" in text


def test_grouping_is_suggested_for_video_frames(data):
    features = bd.read_features(data / "gesture/a1_raw.csv", label="phase", drop=["timestamp"])
    [warning] = shown(bd.evaluate(features, measures=["cosine"]))["warnings"]
    assert "--group" in warning


def test_errors_finds_labels_that_were_changed(data):
    files = [data / "optdigits" / f"optdigits.{part}" for part in ("tra", "tes")]
    table = np.vstack([np.loadtxt(file, delimiter=",") for file in files])
    rng = np.random.default_rng(0)
    labels = table[:, -1].astype(int)
    changed = rng.choice(5620, 112, replace=False)
    labels[changed] = (labels[changed] + rng.integers(1, 10, 112)) % 10
    result = bd.evaluate(bd.as_features(table[:, :-1], labels=labels), measures=["euclidean"], k=10)
    assert bd.errors(result, limit=112)["sample"].isin(changed).mean() >= 0.8
