"""Every stored variable, declared once: its dimensions and its meaning."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import xarray as xr

FORMAT_VERSION = 1


class Variable(NamedTuple):
    dims: tuple[str, ...]
    meaning: str


def _declare(**variables: tuple[str, str]) -> dict[str, Variable]:
    return {name: Variable(tuple(dims.split()), text) for name, (dims, text) in variables.items()}


def _per_measure(variables: dict[str, Variable]) -> dict[str, Variable]:
    return {name: Variable(("measure", *v.dims), v.meaning) for name, v in variables.items()}


_SKIPPED = _declare(
    skipped_source=("skipped", "File of a row that was left out"),
    skipped_row=("skipped", "Its row number in that file, from 0"),
    skipped_reason=("skipped", "Why it was left out"),
)
_SAMPLES = _declare(
    sample=("sample", "The user's id, or else the row number in the source from 0"),
    label=("sample", "Class of the sample"),
    group=("sample", "Group of the sample"),
)
_WHITENING = _declare(
    whitening_mean=("feature", "Mean of the rows that the whitening was fitted on"),
    whitening_matrix=("feature whitened", "W, with WᵀTW = I; its width is the rank of T"),
)
_GALLERY = _declare(
    gallery_id=("gallery", "Id of each gallery row, in source order"),
    gallery_label=("gallery", "Class of each gallery row"),
)
_NEIGHBOURS = _declare(
    neighbor=("sample rank", "Position along gallery, nearest first; -1 for none"),
    score=("sample rank", "The measure's value for that neighbour; NaN for none"),
    separation=("sample rank", "The squared distance or divergence that decided the order"),
    ties=("sample", "Gallery rows tied for nearest; 1 where it is unique"),
)
_SENSE = _declare(higher_is_closer=("", "Whether a higher score means a closer pair"))

_FEATURES = _declare(
    features=("sample feature", "The feature values"),
    feature=("feature", "The column's header, or else its position from 1"),
    source_row=("sample", "Row number in the joined sources, from 0"),
    source_line=("sample", "Line in its text file, from 1; 0 for other sources"),
)
_NORMALS = _declare(normal=("sample component", "Unit surface normal: [∇f, -1] over its norm"))
_DENSE = _declare(
    other=("other", "Id of each gallery row"),
    score=("sample other", "The measure's value, with sample as the query"),
)
_PAIRS = _declare(
    other=("other", "Id of each gallery row"),
    left=("pair", "Position along sample"),
    right=("pair", "Position along other"),
    score=("pair", "The measure's value, with left as the query"),
)
_EVALUATION = _declare(
    measure=("measure", "Name of the measure"),
    true_class=("true_class", "Every class, sorted"),
    predicted_class=("predicted_class", "Every class, sorted"),
    ties_correct=("measure sample", "Rows tied for nearest that have the sample's class"),
    predicted=("measure sample", "The class that won the vote; empty or NaN for none"),
    accuracy=("measure", "Fraction of samples classified correctly"),
    accuracy_worst=("measure", "1-NN accuracy if every tie went the wrong way"),
    accuracy_best=("measure", "1-NN accuracy if every tie went the right way"),
    accuracy_expected=("measure", "Expected 1-NN accuracy if ties were drawn at random"),
    confusion=("measure true_class predicted_class", "Samples by true and predicted class"),
    correct=("measure", "Number of samples classified correctly"),
    accuracy_low=("measure", "Lower end of the accuracy's 95% Wilson interval"),
    accuracy_high=("measure", "Upper end of the accuracy's 95% Wilson interval"),
    p_value=("measure", "Exact McNemar test against the most accurate measure; NaN for that one"),
    p_holm=("measure", "p_value after Holm's correction for testing every other measure"),
    balanced_accuracy=("measure", "Mean recall of the classes that have samples"),
    precision=("measure true_class", "Share of this class's predictions that are right, or NaN"),
    recall=("measure true_class", "Share of this class's samples classified correctly, or NaN"),
    baseline=("", "Accuracy of always answering the samples' commonest class"),
    accuracy_at_k=("measure rank", "Accuracy if the neighbours up to this rank vote"),
    recall_at_k=("measure rank", "Share of samples with a row of their class up to this rank"),
    mean_reciprocal_rank=("measure", "Mean of 1 / rank of the first row of the class; 0 for none"),
    hubness=("measure", "Skewness of how often each gallery row is a neighbour"),
    suspicion=("measure sample", "How firmly the vote rejects the label, 0 to 1; NaN if it agrees"),
    adjacent_share=("measure", "Share of samples whose nearest row is the next or the previous"),
    sorted_by_class=("", "Whether the rows of each class lie together in the source"),
)
_DIAGNOSIS = _declare(
    class_label=("class_label", "Every class, sorted"),
    class_size=("class_label", "Samples in the class"),
    prior=("class_label", "The class's share of the samples"),
    class_mean=("class_label feature", "Mean m of the class's raw features"),
    mean_norm=("class_label", "Norm of the whitened class mean, ‖Wᵀm‖"),
    covariance_gap=("class_label", "‖WᵀCW − I‖ / ‖I‖ for the class's covariance C; 0 if C = T"),
    skewness=("class_label", "Skewness, as root mean square over the whitened axes"),
    kurtosis=("class_label", "Excess kurtosis, as root mean square over the whitened axes"),
    non_normal=("class_label", "Share of whitened axes that fail the Jarque-Bera test at 1%"),
    within_trace=("", "Trace of the whitened within-class covariance"),
    between_trace=("", "Trace of the whitened between-class covariance; the two sum to the rank"),
    between_bound=("", "K(K − 1)/2, which bounds between_trace if the whitened means have norm 1"),
    sample_norm_min=("", "Smallest norm of a whitened sample, ‖Wᵀx‖"),
    sample_norm_mean=("", "Mean norm of the whitened samples"),
    sample_norm_max=("", "Largest norm of a whitened sample"),
    rule=("rule", "The measure by which a rule picks the nearest class mean"),
    agreement=("rule", "Share of samples that get the same class as under mahalanobis"),
    rule_accuracy=("rule", "Share of samples that get their own class, with none left out"),
)

_RESULT = _SAMPLES | _SKIPPED | _WHITENING
KINDS: dict[str, dict[str, Variable]] = {
    "features": _SAMPLES | _SKIPPED | _FEATURES,
    "normals": _SAMPLES | _SKIPPED | _NORMALS,
    "pairwise": _RESULT | _SENSE | _DENSE,
    "pairs": _RESULT | _SENSE | _PAIRS,
    "knn": _RESULT | _GALLERY | _NEIGHBOURS | _SENSE,
    "evaluate": _RESULT | _GALLERY | _per_measure(_NEIGHBOURS | _SENSE) | _EVALUATION,
    "diagnose": _SKIPPED | _WHITENING | _DIAGNOSIS,
}


def build(kind: str, arrays: Mapping[str, Any], **attrs: Any) -> xr.Dataset:
    """A dataset of this kind from NumPy or Dask arrays. Entries that are None are left out."""
    declared = KINDS[kind]
    variables = {
        name: (declared[name].dims, array, {"long_name": declared[name].meaning})
        for name, array in arrays.items()
        if array is not None
    }
    return xr.Dataset(variables, attrs=identity(kind) | attrs)


def identity(kind: str) -> dict[str, Any]:
    """The attributes by which a store is known as ours."""
    return {"software": "bregdask", "format_version": FORMAT_VERSION, "kind": kind}
