"""1-NN counts on public data, against those of a separate float64 brute force."""

import numpy as np
import pytest

import bregdask as bd

# Samples, and by measure the number correct; with ties, (correct, worst, best, expected).
EXPECTED = {
    "table 1": (
        202,
        {
            "cosine": 198,
            "euclidean": 196,
            "angle-entropy": 197,
            "angle-modified-entropy": 197,
            "angle-l2": 198,
            "tangent-entropy": 197,
            "whitened-cosine": 200,
            "whitened-cosine-centered": 200,
            "mahalanobis": 200,
            "angle-tv": (129, 14, 201, 151.8426),
            "tangent-tv": (129, 14, 201, 151.8426),
            "angle-filtered-variation": (173, 26, 202, 161.7222),
            "divergence-entropy": 198,
            "divergence-l2": 196,
            "divergence-tv": (129, 14, 201, 151.8426),
        },
    ),
    "a1": (
        1747,
        {
            "cosine": 1619,
            "euclidean": 1623,
            "angle-entropy": 1626,
            "angle-modified-entropy": 1626,
            "angle-l2": 1619,
            "tangent-entropy": 1626,
            "whitened-cosine": 1656,
            "whitened-cosine-centered": 1663,
            "mahalanobis": 1660,
            "angle-tv": (792, 34, 1744, 732.3747),
            "tangent-tv": (792, 34, 1744, 732.3747),
            "angle-filtered-variation": (1115, 69, 1744, 837.0005),
        },
    ),
    "three videos": (
        4845,
        {
            "cosine": 4519,
            "angle-entropy": 4553,
        },
    ),
    "three videos, grouped": (
        4845,
        {
            "cosine": 2361,
            "angle-entropy": 1885,
        },
    ),
    "optdigits": (
        1797,
        {
            "euclidean": 1761,
            "cosine": 1756,
            "angle-modified-entropy": 1702,
            "angle-tv": (1609, 1606, 1610, 1608.0),
            "angle-l2": 1756,
            "whitened-cosine": 1676,
            "whitened-cosine-centered": 1680,
            "mahalanobis": 1670,
        },
    ),
    "gunpoint": (
        150,
        {
            "euclidean": 137,
            "cosine": 137,
            "angle-modified-entropy": 131,
            "angle-tv": (88, 88, 90, 89.0),
            "angle-l2": 137,
        },
    ),
    "letter": (
        20000,
        {
            "euclidean": (19249, 19067, 19408, 19249.2417),
            "angle-tv": (8989, 4591, 16887, 9278.9211),
        },
    ),
}
GESTURE = {"label": "phase", "drop": ["timestamp"]}
# The gallery, the test set, and how both are read.
SOURCES = {
    "table 1": (
        "gesture/a1_raw.csv",
        None,
        GESTURE | {"scale": 1e7, "classes": "Preparation,Hold"},
    ),
    "a1": ("gesture/a1_raw.csv", None, GESTURE | {"scale": 1e7}),
    "three videos": ("gesture/a?_raw.csv", None, GESTURE),
    "three videos, grouped": ("gesture/a?_raw.csv", None, GESTURE | {"group_by_file": True}),
    "optdigits": ("optdigits/optdigits.tra", "optdigits/optdigits.tes", {"label": "last"}),
    "gunpoint": ("gunpoint/GunPoint_TRAIN.txt", "gunpoint/GunPoint_TEST.txt", {"label": "first"}),
    "letter": ("letter/letter-recognition.data", None, {"label": "first"}),
}


@pytest.mark.parametrize("case", EXPECTED)
def test_counts_and_tie_figures(data, case):
    (reference, test, options), (samples, counts) = SOURCES[case], EXPECTED[case]
    test = test and bd.read_features(data / test, **options)
    result = bd.evaluate(bd.read_features(data / reference, **options), list(counts), test=test)
    assert result.sizes["sample"] == samples
    figures = result[["accuracy", "accuracy_worst", "accuracy_best", "accuracy_expected"]]
    for measure, expected in counts.items():
        found = figures.sel(measure=measure).to_dataarray().values * samples
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, err_msg=measure)
