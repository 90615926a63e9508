"""The kernels that this machine can run."""

import os
from contextlib import suppress
from functools import cache
from unittest import mock

import xarray as xr

from bregdask import InputError
from bregdask._kernels.screens import choice, cuda

ALL = [*choice.KERNELS, choice.CUDA]


@cache
def runnable():
    with suppress(InputError):
        if cuda.visible_gpus():
            return [*choice.available(), choice.CUDA]
    return choice.available()


def on_every_kernel(search):
    results = []
    for name in runnable():
        with mock.patch.dict(os.environ, {choice.SETTING: name}):
            results.append(search())
    for other in results[1:]:
        xr.testing.assert_identical(results[0], other)
    return results[0]
