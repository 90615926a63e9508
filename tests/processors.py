"""Running a search on every kernel that this machine has."""

import os
from unittest import mock

import xarray as xr

from bregdask._kernels.screens import choice


def on_every_kernel(search):
    results = []
    for name in choice.available():
        with mock.patch.dict(os.environ, {choice.SETTING: name}):
            results.append(search())
    for other in results[1:]:
        xr.testing.assert_identical(results[0], other)
    return results[0]
