"""The hashes by which a run knows its rows again."""

import numpy as np
import pytest
from runtime import hooks
from runtime.hooks import Digests

import bregdask as bd

X = np.random.default_rng(0).integers(9, size=(600, 4096), dtype=np.int8)  # 256 rows to a chunk


@pytest.mark.parametrize("rows", [1, 256, 300, 600])
def test_the_first_rows_hash_as_they_did_before_more_were_appended(rows):
    features, run = bd.as_features(X), Digests()
    run.of(features)
    assert run.of(features, rows) == Digests().of(bd.as_features(X[:rows]))
    changed = X.copy()
    changed[rows - 1, -1] += 1
    assert run.of(features, rows) != run.of(bd.as_features(changed), rows)


def test_a_run_reads_each_chunk_once(monkeypatch):
    read = []
    hooks.after(monkeypatch, "hash_chunk", lambda *_: read.append(1))
    features, run = bd.as_features(X), Digests()
    for rows in (None, None, 590):
        run.of(features, rows)
    assert len(read) == 3 + 1  # and the last chunk, cut short
