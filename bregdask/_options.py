"""Every option, declared once for the command line, the flows and the jobs file.

A field's name is its key in a jobs file, its flow parameter and, with hyphens, its flag.
This module stays light: `bregdask --help` imports it.
"""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

MAX_K = 10_000
MAX_PAIRS = 10_000_000

Invalid = Literal["error", "skip"]
Classifier = Literal["knn", "nearest-mean"]

_CREDENTIALS = re.compile(
    r"""://[^/@:\[]*:(?!\d+/)[^@]*@  # user:password@, but not host:port/a@b
    | https?://[^/@]+@
    | ://.*[?&][\w-]*(signature|sig|credential|token|key|secret|password)=""",
    re.IGNORECASE | re.VERBOSE,
)


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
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


class Reading(Options):
    """How sources become a feature set."""

    label: str | None = Field(
        None, description="Column of class labels: its header, first, last or a position from 1."
    )
    id: str | None = Field(None, description="Column of sample ids. Default: row numbers from 0.")
    group: str | None = Field(
        None, description="Column of groups. No neighbour comes from a sample's own group."
    )
    drop: list[str] = Field([], description="Column to leave out. May be repeated.")
    labels: str | None = Field(None, description="File with one label for each row of an array.")
    groups: str | None = Field(None, description="File with one group for each row of an array.")
    group_by_file: bool = Field(False, description="Make each source file a group.")
    classes: list[str] = Field([], description="Keep only these classes, such as A,B.")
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


class Running(Options):
    """Where and how a job runs. None of these changes its result."""

    out: str = Field(description="The Zarr store to write: a path or an fsspec URL.")
    overwrite: bool = Field(False, description="Replace a bregdask store that is already there.")
    scheduler: str | None = Field(
        None, description="Address of a Dask scheduler. Default: a local cluster."
    )
    wait: float = Field(60, ge=0, description="Seconds to wait for a scheduler and its workers.")


class Planning(Options):
    """How a search is cut into blocks, and what it may reuse. None of these changes its result."""

    block_rows: int | None = Field(
        None, ge=1, description="Rows in a block. Default: planned from the workers' memory."
    )
    previous: str | None = Field(
        None, description="An earlier result. If rows were only appended, search just those."
    )
    dry_run: bool = Field(False, description="Print the plan, memory, size and time; run nothing.")


class SourceJob(Reading, Running):
    sources: list[str] = Field(
        min_length=1,
        description="Tables, arrays or a feature store. Several are joined in sorted order.",
    )


Taps = Annotated[
    list[float] | None,
    Field(description="Taps of the filtered-variation cost. Default: -1,2,-1."),
]
MeasureName = Annotated[str, Field(description="The measure, such as cosine or angle-entropy.")]
Neighbours = Annotated[int, Field(ge=1, le=MAX_K, description="Neighbours for each sample.")]


class IngestJob(SourceJob):
    """Load tables or arrays into a feature store."""


class TexturesJob(Running):
    """Turn a folder of images, one sub-folder a class, into a feature store."""

    folder: str = Field(description="Folder with one sub-folder of images for each class.")
    levels: int = Field(3, ge=1, le=8, description="Levels of the wavelet transform.")
    bins: int = Field(16, ge=1, le=256, description="Histogram bins for each of H, S and V.")


class NormalsJob(SourceJob, Planning):
    """Store the unit surface normal of a convex cost at each row."""

    cost: str = Field(description="The cost, such as entropy or tv.")
    taps: Taps = None


class PairwiseJob(SourceJob, Planning):
    """Store the score of every pair of rows, or of the pairs past a threshold."""

    measure: MeasureName = "cosine"
    taps: Taps = None
    against: str | None = Field(None, description="The gallery. Default: the source itself.")
    threshold: float | None = Field(None, description="Store only pairs at least this close.")
    max_pairs: int = Field(
        MAX_PAIRS, ge=1, description="Refuse a threshold that more pairs than this pass."
    )


class KnnJob(SourceJob, Planning):
    """Store each sample's nearest neighbours."""

    measure: MeasureName = "cosine"
    taps: Taps = None
    queries: str | None = Field(None, description="Rows to look up. Default: leave one out.")
    k: Neighbours = 1


class EvaluateJob(SourceJob, Planning):
    """Find which similarity measure classifies a labelled feature set best."""

    measures: list[str] = Field(
        [], description="A measure to compare. May be repeated. Default: twelve common ones."
    )
    taps: Taps = None
    test: str | None = Field(None, description="A labelled test set. Default: leave one out.")
    test_labels: str | None = Field(None, description="File of labels for an array given as test.")
    holdout: float | None = Field(
        None, gt=0, lt=1, description="Test on this fraction of each class."
    )
    seed: int = Field(0, ge=0, description="Seed of the hold-out.")
    k: Neighbours = 1
    classifier: Classifier = Field(
        "knn", description="Vote among neighbours, or take the nearest class mean."
    )


class DiagnoseJob(SourceJob):
    """Measure how far the data is from the assumptions behind whitened cosine."""
