"""So many classes that a dense confusion matrix would take gigabytes."""

import tracemalloc

import numpy as np
import pytest

import bregdask as bd
from bregdask.sklearn import KNeighborsClassifier

pytestmark = pytest.mark.slow  # many whole jobs, or large inputs

CLASSES = 13_000


@pytest.fixture(scope="module")
def pairs():
    """Two rows for each class along a line. The first row of class 7 has strayed to class 9."""
    labels = np.arange(2 * CLASSES) // 2
    x = 10.0 * labels + np.arange(2 * CLASSES) % 2
    x[14] = 87
    x[15] = 69
    return x[:, None], labels


def test_no_answer_needs_the_whole_matrix(pairs, tmp_path):
    x, labels = pairs
    bd.evaluate(bd.as_features(x[:20], labels[:20]), "euclidean")  # Compiles, outside the trace.
    tracemalloc.start()
    try:
        result = bd.evaluate(bd.as_features(x, labels), "euclidean")
        assert bd.errors(result)[["sample", "predicted"]].values.tolist() == [[14, 9], [15, 6]]
        assert bd.compare(result, result).sizes["change"] == 0
        assert bd.report(result, tmp_path / "r.html") < 200_000
        assert KNeighborsClassifier(1).fit(x, labels).predict(x + 0.1).tolist() == labels.tolist()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "26,000 samples in 13,000 classes" in (tmp_path / "r.html").read_text("utf-8")
    assert peak < CLASSES**2  # less than one byte for each cell
    assert result["confusion"][0, 7:9, 6:10].values.tolist() == [[1, 0, 0, 1], [0, 0, 2, 0]]


def test_the_stored_matrix_holds_the_largest_count(pairs, cli, tmp_path):
    x, labels = pairs
    labels = np.where(labels >= CLASSES - 64, CLASSES, labels)
    result = bd.evaluate(bd.as_features(x, labels), "euclidean", out=tmp_path / "r.zarr")
    assert result["confusion"][0, -1, -1].compute() == 128
    assert "12,937 classes" in cli("show", tmp_path / "r.zarr", code=0).out
