"""The warning about units is stored and shown, and spares histograms."""

import numpy as np
import pytest

import bregdask as bd

RNG = np.random.default_rng(0)
LABELS = np.arange(120) % 2
ZIPF = 1 / np.arange(1, 301) ** 1.5
ZIPF /= ZIPF.sum()
BACKGROUND = RNG.uniform(0.2, 0.8, (120, 1))
EQUAL = RNG.multinomial(10**7, np.hstack([BACKGROUND, np.tile((1 - BACKGROUND) / 299, 299)]))
WORDS = RNG.poisson(RNG.uniform(100, 5000, (120, 1)) * ZIPF)


def warnings_of(x):
    return bd.evaluate(bd.as_features(x, LABELS), "euclidean").attrs.get("warnings", [])


@pytest.mark.parametrize(
    "x",
    [EQUAL / 1e7, (EQUAL / 1e5).round(4), EQUAL, WORDS],
    ids=["fractions", "percentages", "counts of one total", "counts of many totals"],
)
def test_histograms_get_no_warning(x):
    ranges = np.ptp(x, axis=0)
    assert ranges.max() > 100 * np.median(ranges[ranges > 0])
    assert warnings_of(x) == []


def test_textures_get_no_warning(data):
    assert "warnings" not in bd.evaluate(bd.textures(data / "kth-tips"), "cosine").attrs


@pytest.mark.parametrize("width", [4, 30])
def test_an_income_among_small_whole_numbers_is_named(width, cli, tmp_path):
    x = RNG.integers(0, [90_000] + [60] * (width - 1), (120, width))
    bd.save(bd.evaluate(bd.as_features(x, LABELS), "euclidean"), path := tmp_path / "r.zarr")
    cli("report", path, "--out", tmp_path / "r.html", code=0)
    for text in (cli("show", path, code=0).out, (tmp_path / "r.html").read_text("utf-8")):
        assert text.count("Feature 1 varies") == 1
        assert "let tune choose" in text
