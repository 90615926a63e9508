"""How an option is declared, and the options that several commands share.

An option is a field of a model. Its name is its keyword in Python, its key in a jobs file, its flow
parameter and, with hyphens, its flag. This module stays light: `bregdask --help` imports it.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    WithJsonSchema,
    field_validator,
)
from pydantic_core import PydanticCustomError

from bregdask._errors import InputError, either, flag_for, suggest
from bregdask._registry import HEADS, STRATEGIES, TRANSFORMS, Registry

_CREDENTIALS = re.compile(
    r"""://[^/@:\[]*:(?!\d+/)[^@]*@  # user:password@, but not host:port/a@b
    | https?://[^/@]+@
    | ://.*[?&][\w-]*(signature|sig|credential|token|key|secret|password)=""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Traits:
    """What a field's type does not say about an option. It goes in the field's `Annotated`."""

    metavar: str | None = None  # stands for the value in --help
    flag: str | None = None  # if it is not the name with hyphens
    positional: bool = False
    negated: bool = False  # it has a --no- form, even if it is off by default
    commas: bool = False  # A,B gives two items
    path: bool = False  # the job reads it, and the fingerprint stands for it
    feature_set: bool = False  # it is read as the sources are
    measure: bool = False  # Python may give a `Cost`, or one of its measures, for the name
    incidental: bool = False  # it never changes the result


Invalid = Literal["error", "skip"]
Column = Annotated[str | None, Traits("COLUMN")]
File = Annotated[str | None, Traits("FILE", path=True)]
Source = Annotated[str | None, Traits("SOURCE", path=True, feature_set=True)]
MeasureName = Annotated[
    str,
    Traits("NAME", measure=True),
    Field(description="The measure, such as cosine or angle-entropy."),
]
Taps = Annotated[
    list[float] | None,
    Traits("A,B", commas=True),
    Field(description="Taps of the filtered-variation cost. Default: -1,2,-1."),
]


def _one_of(registry: Registry, *others: str) -> tuple[Any, ...]:
    """What limits a field to the names of a registry, as it is when the field is checked."""

    def check(name: str) -> str:
        if name not in registry and name not in others:
            first = "".join(f"{each!r}, " for each in others)
            raise PydanticCustomError("name", f"It should be {first}{registry.in_words('{!r}')}")
        return name

    return AfterValidator(check), WithJsonSchema({"enum": [*others, *registry], "type": "string"})


TransformName = Annotated[str, *_one_of(TRANSFORMS, "none")]
Vote = Annotated[str, *_one_of(HEADS)]
StrategyName = Annotated[str, *_one_of(STRATEGIES, "auto")]
Transforming = Annotated[
    TransformName,
    Traits("NAME"),
    Field(description=f"Applied to the features before the measure: {TRANSFORMS.in_words()}."),
]
Temperature = Annotated[float, Field(gt=0, description="The temperature of the softmax vote.")]
Target = Annotated[
    float | None,
    Traits("X", incidental=True),
    Field(ge=0, le=1, description="Store the result, then fail if it scores less than this."),
]
Infer = Annotated[
    bool,
    Traits(negated=True),
    Field(description="Work out each column's type, fill gaps and set ids aside. On for tune."),
]
MAX_ROWS = 2**31 - 2  # positions are int32
MAX_COLUMNS = 100_000
MAX_K = 10_000
Recall = Annotated[
    float,
    Traits("R"),
    Field(gt=0, le=1, description="Find at least this share of the true neighbours. 1 is exact."),
]
Coverage = Annotated[
    float,
    Traits("P"),
    Field(
        gt=0, lt=1, description="The share of new rows whose truth lies in their set or interval."
    ),
]
Seed = Annotated[int, Field(ge=0, description="Seed of a search with a recall below 1.")]
Neighbours = Annotated[int, Field(ge=1, le=MAX_K, description="Neighbours for each sample.")]


class Options(BaseModel):
    model_config = ConfigDict(
        defer_build=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    @field_validator("*")
    @classmethod
    def _refuse_credentials(cls, value: object) -> object:
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and _CREDENTIALS.search(text):
                raise ValueError(
                    "this URL holds a credential, which would be stored and logged. Give it in "
                    "the environment (such as AWS_ACCESS_KEY_ID) or in fsspec's configuration"
                )
        return value

    @classmethod
    def traits(cls, name: str) -> Traits:
        return next((m for m in cls.model_fields[name].metadata if isinstance(m, Traits)), Traits())

    @classmethod
    def flag(cls, name: str) -> str:
        """An option's name on the command line."""
        traits = cls.traits(name)
        return str(traits.metavar) if traits.positional else traits.flag or flag_for(name)

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """The options with these values, or one `InputError` about the first that is wrong."""
        refuse_unknown(values, cls.model_fields)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ").rstrip(".") + "."
        if not fault["loc"]:
            raise InputError(reason)
        key, value = str(fault["loc"][0]), repr(fault["input"])
        name = either(key, cls.flag(key))
        if fault["type"] == "missing":
            raise InputError(f"{name} is missing. {cls.model_fields[key].description}")
        if fault["type"] == "value_error" or "://" in value:  # A URL may hold a password.
            raise InputError(f"{name}: {reason}")
        raise InputError(f"{name} cannot be {value}. {reason.replace('Input ', 'It ', 1)}")

    @classmethod
    def taken_from(cls, values: dict[str, Any]) -> Self:
        """Remove these options from `values`, and check them."""
        return cls.checked({name: values.pop(name) for name in cls.model_fields if name in values})

    @classmethod
    def of(cls, other: "Options") -> Self:
        """These options as another model has them, with the defaults for those that it lacks."""
        return cls.model_construct(**{key: v for key, v in other if key in cls.model_fields})


def refuse_unknown(keys: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for key in keys:
        if key not in known:
            raise InputError(f"Unknown key {key!r}. {suggest(key, known)}")


class Reading(Options):
    """How sources become a feature set."""

    label: Column = Field(
        None, description="Column of class labels: its header, first, last or a position from 1."
    )
    target: Column = Field(None, description="Column of numbers to predict, in place of a label.")
    id: Column = Field(None, description="Column of sample ids. Default: row numbers from 0.")
    group: Column = Field(
        None, description="Column of groups. No neighbour comes from a sample's own group."
    )
    same: Column = Field(
        None, description="Column in which a row's neighbours must have the same value as it."
    )
    time: Column = Field(
        None, description="Column of dates or numbers. Neighbours come only from earlier rows."
    )
    drop: Annotated[list[str], Traits("COLUMN")] = Field(
        [], description="Column to leave out. May be repeated."
    )
    keep: Annotated[list[str], Traits("COLUMN")] = Field(
        [], description="Column that is no feature, and goes into results as text. May be repeated."
    )
    categorical: Annotated[list[str], Traits("COLUMN")] = Field(
        [], description="Column that gives one 0/1 feature for each category. May be repeated."
    )
    text: Annotated[list[str], Traits("COLUMN")] = Field(
        [], description="Column of names or prose, known by its words and letters. May be repeated."
    )
    date: Annotated[list[str], Traits("COLUMN")] = Field(
        [], description="Column of dates, perhaps with times of day. May be repeated."
    )
    numeric: Annotated[list[str], Traits("COLUMN")] = Field(
        [], description="Column that is a feature, even if it looks like an id. May be repeated."
    )
    infer: Infer = False
    day_first: bool | None = Field(
        None, description="Whether 01/02/2024 is in February. Default: as other dates show."
    )
    missing: Literal["median"] | None = Field(
        None, description="Give an empty, NA, NaN or ? feature the reference set's median."
    )
    ids: File = Field(None, description="File with one id for each row of an array.")
    labels: File = Field(None, description="File with one label for each row of an array.")
    groups: File = Field(None, description="File with one group for each row of an array.")
    group_by_file: bool = Field(False, description="Make each source file a group.")
    classes: Annotated[list[str], Traits("A,B", commas=True)] = Field(
        [], description="Keep only these classes, such as A,B."
    )
    exact_labels: bool = Field(
        False, description="Compare labels and categories as written, so that Oak is not oak."
    )
    scale: float = Field(1.0, description="Multiply every feature by this.")
    invalid: Invalid = Field(
        "error", description="Stop at a row that cannot be used, or skip and record it."
    )
    header: bool | None = Field(
        None, description="Whether a table's first row names its columns. Default: detected."
    )
    separator: str | None = Field(
        None,
        pattern=r"^(tab|space|[\t !#-~])$",
        description="What stands between cells: a character, tab or space. Default: detected.",
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark in a text table. Default: detected."
    )
    encoding: str | None = Field(
        None, description="Encoding of text without a byte-order mark. Default: UTF-8."
    )
    multiline: bool | None = Field(
        None,
        description="Whether a quoted cell may span lines. Default: unless they look like rows.",
    )
    features: Annotated[str | None, Traits("NAME")] = Field(
        None, description="The array, sheet or column of lists that holds the features."
    )
    absent_chunks: Annotated[Literal["error", "fill"], Traits(incidental=True)] = Field(
        "error", description="Stop at a chunk that an array does not store, or read its fill value."
    )

    _inherited: Collection[str] = PrivateAttr(())  # the options that were another file's

    def inheriting(self, options: dict[str, Any]) -> Self:
        found = self.model_copy(update=options)
        found._inherited = set(options)
        return found

    def decimal_beside(self, separator: str) -> str | None:
        """Another file's mark is no guide to one whose separator usually goes with the other."""
        unusual = (self.decimal, separator) in ((",", ","), (".", ";"))
        return None if unusual and "decimal" in self._inherited else self.decimal

    def files(self) -> dict[str, str]:
        """The files that give each row its label, group or id."""
        given = {"label": self.labels, "group": self.groups, "id": self.ids}
        return {role: file for role, file in given.items() if file}


class Running(Options):
    """Where and how a job runs. None of these changes its result."""

    out: Annotated[str, Traits("STORE")] = Field(
        description="The Zarr store to write: a path or an fsspec URL."
    )
    overwrite: bool = Field(False, description="Replace a bregdask store that is already there.")
    scheduler: Annotated[str | None, Traits("ADDRESS")] = Field(
        None, description="Address of a Dask scheduler. Default: this machine's cores."
    )
    wait: float = Field(60, ge=0, description="Seconds to wait for a scheduler and its workers.")


class Planning(Options):
    """How a search is done, and what it may reuse. None of these changes an exact result."""

    block_rows: int | None = Field(
        None, ge=1, description="Rows in a block. Default: planned from the workers' memory."
    )
    strategy: Annotated[StrategyName, Traits("NAME")] = Field(
        "auto", description=f"How to search: {STRATEGIES.in_words()}. Default: the quickest."
    )
    previous: Annotated[str | None, Traits("STORE")] = Field(
        None, description="An earlier result. If rows were only appended, search just those."
    )
    dry_run: bool = Field(False, description="Print the plan, memory, size and time; run nothing.")
