"""The parameters that many public functions and estimators share, each declared once."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from os import PathLike
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from bregdask._errors import InputError
from bregdask._options import Invalid, Planning, Reading, Running
from bregdask._registry import TRANSFORMS

if TYPE_CHECKING:
    import xarray as xr

F = TypeVar("F", bound=Callable[..., Any])
Location = str | PathLike[str]


class Storing(TypedDict, total=False):
    out: Location | None
    overwrite: bool


class Checking(Storing, total=False):
    invalid: Invalid


class Computing(Checking, total=False):
    block_rows: int | None
    strategy: str
    previous: "Location | xr.Dataset | None"


_FIELDS = Reading.model_fields | Running.model_fields | Planning.model_fields
_READ_FIRST = Reading.model_fields.keys()
_TRANSFORMS = TRANSFORMS.in_words('``"{}"``')
_MEANINGS = {
    "measure": """A name such as ``"angle-entropy"``, or the `angle`, `tangent` or `divergence` of a
        `Cost`.""",
    "taps": "The filter of the ``filtered-variation`` cost. Default: (-1, 2, -1).",
    "transform": f"""Applied to the features before the measure, and fitted on the reference set:
        {_TRANSFORMS}.""",
    "preprocessing": f"""A transform that `fit` fits, and that is applied before the measure:
        {_TRANSFORMS}. Some are learnt from `y`.""",
    "same": """A frame's column, or a value for each row. A row's neighbours must have the same
        value. Other sets need that column too, or `same` from `as_features`.""",
    "time": """Dates or numbers, in the same form. A row's neighbours must be strictly earlier.""",
    "temperature": "The temperature of the ``softmax`` vote.",
    "invalid": """``"skip"`` leaves out the rows on which a measure is undefined and records them.
        ``"error"`` raises `InputError` at the first.""",
    "block_rows": "Rows in a block. It never changes the result. Default: planned from memory.",
    "strategy": """How to search, such as ``"brute"`` or ``"pruned"``. An exact result is the same
        with any. Default: the one that should be quickest.""",
    "recall": """Find at least this share of the true neighbours, if that is quicker than finding
        all. Scores stay exact, and the share that was found is measured.""",
    "seed": "The seed of a search with a `recall` below 1.",
    "out": """A path or fsspec URL to store the result at. The result is then read lazily from
        there. An interrupted call resumes, and a finished one is not computed again.""",
    "overwrite": "Replace the bregdask store at `out`. Nothing else is ever replaced.",
    "previous": """A result that was made with `out`, or its path. If rows were only appended since,
        `nearest_neighbors` and `evaluate` search just the pairs with a new row. Otherwise the
        call warns and runs in full.""",
    "n_neighbors": "The number of neighbours.",
    "n_jobs": """The most threads to use. Default: one for each core. A Dask client takes
        precedence.""",
}


def documented(thing: F) -> F:
    """Add to its docstring the shared parameters that this does not describe itself."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if section := re.search(r"(?<=Parameters\n-{10}\n)(.+\n)+", text):
        own = dict(re.findall(r"^(\w+)\n((?: .*\n)+)", section[0], re.MULTILINE))
        own = {n: re.sub("(?m)^ *", "    ", m) + "\n" for n, m in _MEANINGS.items()} | own
        entries = "".join(f"{name}\n{own[name]}" for name in inspect.signature(thing).parameters)
        thing.__doc__ = text.replace(section[0], entries)
    return thing


def takes(group: type) -> Callable[[F], F]:
    """Spell out a function's `**options` as the keywords of a group above, with their defaults."""
    return lambda function: _spelt_out(function, group)


def _spelt_out(function: Any, group: type) -> Any:
    *own, options = (signature := inspect.signature(function)).parameters.values()
    for name, kind in group.__annotations__.items():
        default = None if name == "out" else _FIELDS[name].default
        own.append(
            options.replace(kind=options.KEYWORD_ONLY, name=name, default=default, annotation=kind)
        )
    signature = signature.replace(parameters=own)

    @wraps(function)
    def spelt_out(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords.keys() & (_READ_FIRST - signature.parameters.keys()):
            raise InputError(
                f"{name}= says how rows are read. Give it to bregdask.as_features or "
                f"read_features, and their result to {function.__name__}."
            )
        (given := signature.bind(*arguments, **keywords)).apply_defaults()
        return function(**given.arguments)

    spelt_out.__signature__ = signature  # type: ignore[attr-defined]
    return documented(spelt_out)
