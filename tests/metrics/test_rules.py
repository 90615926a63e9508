"""Rows that their extreme values clear are those that a look at every value would clear."""

import numpy as np
import pytest

from bregdask._metrics import rules

RULES = [rules.FINITE, rules.MODERATE, rules.SQUARES_FIT, rules.PRODUCTS_FIT, *rules.HISTOGRAM]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e291, -2e153, 1e153, -1e-300, 0])
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.problem)
def test_one_odd_value_is_found(rule, value):
    x = np.ones((50, 4))
    x[17, 2] = value
    slow = rules.defined_rows([rule._replace(interval=False)], x)
    np.testing.assert_array_equal(rules.defined_rows([rule], x), slow)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32])
def test_sound_rows_are_not_copied(dtype, monkeypatch):
    monkeypatch.delattr(rules, "chunks")
    assert rules.violations([RULES[:4]], np.eye(3, dtype=dtype)) == [[]]
