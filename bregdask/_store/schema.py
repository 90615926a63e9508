"""How stored variables are declared, and those that several kinds of store share.

Each variable is declared once, with its dimensions and its meaning. A command registers the kind
that it stores. This module stays light: `bregdask --help` imports it.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 2


class Variable(NamedTuple):
    dims: tuple[str, ...]
    meaning: str


def declare(**variables: tuple[str, str]) -> dict[str, Variable]:
    return {name: Variable(tuple(dims.split()), text) for name, (dims, text) in variables.items()}


def along(dim: str, variables: dict[str, Variable]) -> dict[str, Variable]:
    return {name: Variable((dim, *v.dims), v.meaning) for name, v in variables.items()}


def _kept(name: str, dim: str, whose: str) -> dict[str, Variable]:
    return {
        name: Variable((dim, f"{name}_column"), f"Text of the kept columns of {whose}"),
        f"{name}_column": Variable((f"{name}_column",), "Header of each of those columns"),
    }


SKIPPED = declare(
    skipped_source=("skipped", "File of a row that was left out"),
    skipped_row=("skipped", "Its row number in that file, from 0"),
    skipped_reason=("skipped", "Why it was left out"),
)
SAMPLES = declare(
    sample=("sample", "The user's id, or else the row number in the source from 0"),
    label=("sample", "Class of the sample"),
    target=("sample", "The number to predict; NaN for a new row that came without one"),
    group=("sample", "Group of the sample"),
    same=("sample", "The value that its neighbours must have too"),
    time=("sample", "What its neighbours must come before: a number, or a date in ISO 8601"),
) | _kept("kept", "sample", "the sample")
ENCODING = declare(
    feature_column=("feature", "The column that the feature comes from; #3 if it has no header"),
    feature_level=("feature", "Its category, or its part of a text or date; empty for a number"),
    feature_median=("feature", "What a missing value becomes; NaN for a category"),
    derived_column=("derived", "Each column of text or dates"),
    derived_type=("derived", "Which of the two it is"),
    derived_median=("derived", "What a missing date becomes, in days since 1970"),
    derived_unknown=(
        "derived unknown_term",
        "Of prose, the usual share of unknown words, and the excess that is off topic",
    ),
    derived_ngrams=("derived", "How many entries along ngram belong to the column"),
    ngram_bucket=("ngram", "The hash of a word or of a few letters"),
    ngram_weight=("ngram", "Its inverse document frequency"),
    ngram_projection=("ngram component", "Its part in each component of its column"),
)
WHITENING = declare(
    whitening_mean=("feature", "Mean of the rows that the whitening was fitted on"),
    whitening_matrix=("feature whitened", "W, with WᵀTW = I; its width is the rank of T"),
)
GALLERY = declare(
    gallery_id=("gallery", "Id of each reference row, in source order"),
    gallery_label=("gallery", "Class of each reference row"),
    gallery_target=("gallery", "A model's number for each of its training rows"),
) | _kept("gallery_kept", "gallery", "each reference row")
OTHER = declare(other=("other", "Id of each reference row")) | _kept(
    "other_kept", "other", "each reference row"
)
NEIGHBOURS = declare(
    neighbor=("sample rank", "Position along gallery, nearest first; -1 for none"),
    score=("sample rank", "The measure's value for that neighbour; NaN for none"),
    separation=("sample rank", "The value that decided the order, such as a squared distance"),
    ties=("sample", "Reference rows tied for nearest; 1 where it is unique"),
)
# A cache in a large model, and no part of the format: its rows, in the cells of a tree of planes.
INDEX = declare(
    index_origins=("index_plane index_axis", "A point among the mapped rows, for each plane"),
    index_directions=("index_plane index_axis", "The plane's unit normal"),
    index_cuts=("index_plane", "How far along that from the point the plane lies"),
    index_splits=(
        "index_plane",
        "The first cell beyond the plane; planes are in depth-first order",
    ),
    index_size=("index_cell", "Rows in the cell"),
    index_position=("index_row", "Position along sample of each cell's rows, cell after cell"),
    index_features=("index_row feature", "The features of those rows"),
    index_distance=("index_row", "The values of mean_distance, in ascending order"),
    index_sample=("index_drawn feature", "The features of some random rows, to test for drift"),
)
RECALL = declare(
    search_recall=("", "Under a recall below 1, the share found of random rows' true neighbours"),
    search_recall_low=("", "Lower end of its 95% interval"),
    search_recall_high=("", "Upper end of that"),
)
SENSE = declare(higher_is_closer=("", "Whether a higher score means a closer pair"))

SPARSE = declare(
    features_indptr=(
        "row_edge",
        "Where each sparse row starts along nonzero, and where the last ends",
    ),
    features_indices=("nonzero", "The column of each stored value, from 0"),
    features_data=("nonzero", "The stored values; all others are 0"),
)
_FEATURES = SPARSE | declare(
    features=("sample feature", "The feature values"),
    feature=("feature", "The column's header, or else its position from 1"),
    imputed=("sample feature", "Whether the value was missing, and is the median"),
    cells=("sample derived", "The text of those columns, with dates in ISO 8601"),
    index=("sample", "The index of a data frame, where it repeats and so gives no ids"),
    source_row=("sample", "Row number in the joined sources, from 0"),
    source_line=("sample", "Line in its text file, from 1; 0 for other sources"),
)
RESULT = SAMPLES | SKIPPED | ENCODING | WHITENING
KINDS: dict[str, dict[str, Variable]] = {"features": SAMPLES | SKIPPED | ENCODING | _FEATURES}


def register(**kinds: dict[str, Variable]) -> tuple[str, ...]:
    """Add kinds of store, each with every variable that it may hold. Returns their names."""
    KINDS.update(kinds)
    return tuple(kinds)


def build(kind: str, arrays: Mapping[str, Any], **attrs: Any) -> "xr.Dataset":
    """A dataset of this kind from NumPy or Dask arrays. Entries that are None are left out.

    An entry that its kind does not declare, such as a transform's, is a tuple as xarray takes it.
    """
    import xarray as xr

    declared = KINDS[kind]
    variables = {
        name: array
        if isinstance(array, tuple)
        else (declared[name].dims, array, {"long_name": declared[name].meaning})
        for name, array in arrays.items()
        if array is not None
    }
    return xr.Dataset(variables, attrs=identity(kind) | attrs)


def identity(kind: str) -> dict[str, Any]:
    """The attributes by which a store is known as ours."""
    return {"software": "bregdask", "format_version": FORMAT_VERSION, "kind": kind}
