"""The kernels that this machine can run."""

from contextlib import suppress
from functools import cache

from bregdask import InputError
from bregdask._kernels.screens import choice, cuda

ALL = [*choice.KERNELS, choice.CUDA]


@cache
def runnable():
    with suppress(InputError):
        if cuda.visible_gpus():
            return [*choice.available(), choice.CUDA]
    return choice.available()
