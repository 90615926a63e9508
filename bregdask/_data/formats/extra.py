"""The packages of the `formats` extra, which are imported only when a file needs them."""

from importlib import import_module
from typing import Any

from bregdask._errors import InputError


def require(package: str, name: str, what: str) -> Any:
    """The package that reads the file `name`, which is `what`."""
    try:
        return import_module(package)
    except ImportError:
        raise InputError(
            f"{name} is {what}, and reading it needs {package}. Install that with the formats "
            "extra: pip install 'bregdask[formats]'"
        ) from None
