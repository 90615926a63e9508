"""The `evaluate` command: how well each measure classifies a labelled feature set."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Unpack

from pydantic import Field

from bregdask._api.calling import call, listed
from bregdask._api.command import LabelledCommand, require_score
from bregdask._api.parameters import Computing, takes
from bregdask._errors import InputError, option
from bregdask._options import (
    File,
    Neighbours,
    Planning,
    Recall,
    Source,
    Taps,
    Target,
    Temperature,
    Traits,
    Transforming,
    Vote,
)
from bregdask._registry import HEADS
from bregdask._runtime.job import Size
from bregdask._store import schema

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._metrics.catalogue import Spec
    from bregdask._metrics.measure import Measure
    from bregdask._results.summaries.summary import Summary
    from bregdask._tasks.context import Context

Classifier = Literal["knn", "nearest-mean"]

_LARGEST_LOADED_CONFUSION = 2**27  # bytes
_NEIGHBOURS = schema.along("measure", schema.NEIGHBOURS | schema.SENSE)
COPIES = schema.declare(
    has_copy=("sample", "Whether the reference set has an exact copy of it, outside its own group"),
    copied_rows=("", "Samples that have such a copy"),
)
_EVALUATION = COPIES | schema.declare(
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
    map_at_r=("measure", "Mean average precision among as many neighbours as the class has rows"),
    r_precision=("measure", "Mean share of the sample's class among that many neighbours"),
    hubness=("measure", "Skewness of how often each reference row is a neighbour"),
    suspicion=("measure sample", "How firmly the vote rejects the label, 0 to 1; NaN if it agrees"),
    adjacent_share=("measure", "Share of samples whose nearest row is the next or the previous"),
    sorted_by_class=("", "Whether the rows of each class lie together in the source"),
    accuracy_without_copies=("measure", "Accuracy on the samples that have no exact copy"),
    grouped_copies=("", "Samples with a copy or near copy that chance does not explain"),
    grouped_accuracy=("measure", "Accuracy if those are no neighbours, and count once together"),
    map_position=("point", "Position along sample of each row on the report's map"),
    map_point=("point map_coordinate", "Where it is drawn, going by its neighbours alone"),
)


class EvaluateJob(LabelledCommand, Planning):
    """Find which similarity measure classifies a labelled feature set best."""

    name = "evaluate"
    example = "digits.csv --label digit --measure cosine --measure angle-tv --out result.zarr"
    kinds = schema.register(
        evaluate=schema.RESULT | schema.GALLERY | _NEIGHBOURS | _EVALUATION | schema.RECALL
    )
    incremental = True
    artifact = "Accuracies"

    measures: Annotated[list[str], Traits("NAME", "--measure", commas=True, measure=True)] = Field(
        [], description="A measure to compare. May be repeated. Default: twelve common ones."
    )
    taps: Taps = None
    transform: Transforming = "none"
    test: Source = Field(None, description="A labelled test set. Default: leave one out.")
    test_labels: File = Field(None, description="File of labels for an array given as test.")
    holdout: float | None = Field(
        None, gt=0, lt=1, description="Test on this fraction of each class."
    )
    seed: int = Field(
        0, ge=0, description="Seed of the hold-out, of folds and of the recall's search."
    )
    recall: Recall = 1
    k: Neighbours = 1
    classifier: Classifier = Field(
        "knn", description="Vote among neighbours, or take the nearest class mean."
    )
    vote: Annotated[Vote, Traits("NAME")] = Field(
        "uniform", description=f"How neighbours are weighed: {HEADS.in_words()}."
    )
    temperature: Temperature = 0.07
    retrieval: bool = Field(False, description="Add MAP@R and R-precision, by a deeper search.")
    fail_below: Target = None

    def resolve_measures(self) -> list[Measure]:
        from bregdask._metrics.catalogue import DEFAULT, resolve
        from bregdask._model.heads import head_named

        measures = [resolve(spec, self.taps) for spec in self.value("measures") or DEFAULT]
        for measure in measures:
            head_named(self.vote, self.k, self.temperature, measure)
        if self.classifier != "knn" and (self.retrieval or self.vote != "uniform"):
            given = option("retrieval", True) if self.retrieval else option("vote", self.vote)
            raise InputError(f"{given} needs neighbours, not class means. Leave it out.")
        return list({measure.name: measure for measure in measures}.values())

    def size(self, rows: list[int], width: int) -> Size:
        if self.holdout is not None:
            tested = max(1, round(rows[0] * self.holdout))
            rows = [max(1, rows[0] - tested), tested]
        output = len(self.resolve_measures()) * rows[-1] * (24 * self.k + 16)
        k = self.k if self.classifier == "knn" else None
        return super().size(rows, width)._replace(output_bytes=output, k=k)

    def compute(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        import numpy as np

        from bregdask._audit import checks
        from bregdask._audit.counters import counters
        from bregdask._model.heads import head_named
        from bregdask._protocols import holdout, neighbors
        from bregdask._protocols.prepare import prepare
        from bregdask._protocols.retrieval import relevant_rows
        from bregdask._protocols.subset import require_labels, require_test_labels
        from bregdask._results.overview import map_variables
        from bregdask._results.summaries.leakage import leakage
        from bregdask._selection.evaluation import Weighting, assess
        from bregdask._selection.grouped import copy_variables

        features, test, previous = data["sources"], data.get("test"), data.get("previous")
        if test is not None and self.holdout is not None:
            raise InputError("A test set and a hold-out are both given. Choose one.")
        require_labels(features)
        require_test_labels(test)
        filters = [role for role in ("same", "time") if role in features]
        if filters and self.classifier != "knn":
            raise InputError(
                f"{option(filters[0])} needs neighbours, not class means. "
                f"Leave out {option('classifier')}."
            )
        split = None if self.holdout is None else partial(holdout.split, self.holdout, self.seed)
        measures, optional = self.resolve_measures(), not self.measures
        prepared = prepare(
            measures,
            features,
            test,
            self.invalid,
            context,
            optional=optional,
            split=split,
            transform=self.transform,
            fold_seed=self.seed,
        )
        classes, labels = prepared.codes("label")
        context.monitor.stage(
            "look for ids", partial(counters, prepared.reference, labels[0], spare=False)
        )
        warnings = checks.warnings_about_units(prepared)
        if prepared.queries is not None:
            checks.warn_about_test_set(prepared, classes, *labels)

        basis: dict[str, Any] = {}
        head = head_named(self.vote, self.k, self.temperature)
        relevant = relevant_rows(*prepared.labelled_rows(labels)) if self.retrieval else None
        if voting := self.classifier == "knn":
            redrawn = "a hold-out is drawn anew from all the rows" if split else None
            depth = max(head.depth, 0 if relevant is None else int(relevant.max()))
            found, basis = neighbors.nearest_rows(
                prepared, self.k, context, labels, previous, redrawn, depth
            )
            variables, reference_labels = prepared.gallery_variables(), labels[0]
        else:
            found, reference_labels = neighbors.nearest_means(
                prepared, self.k, context, labels, previous
            )
            variables = dict.fromkeys(("gallery_id", "gallery_label"), classes[reference_labels])
        variables |= neighbors.stacked(found)
        votes = partial(
            assess,
            variables["neighbor"],
            variables["ties"],
            variables["ties_correct"],
            labels[-1],
            reference_labels,
            classes,
            voters=self.k if voting else 1,
            leave_one_out=voting and prepared.queries is None,
            k=self.k,
            weightings=[] if self.vote == "uniform" else Weighting.each(head, prepared, found),
            relevant=relevant,
        )
        stage = context.monitor.stage
        variables |= stage("count the votes", votes)
        variables |= copy_variables(prepared, labels, head if voting else None, context)
        variables |= leakage(variables["has_copy"], np.isnan(variables["suspicion"]))
        variables |= {
            key: variables[key][..., : self.k] for key in ("neighbor", "score", "separation")
        }

        names = [measure.name for measure in prepared.measures]
        protocol = "hold-out" if split else prepared.protocol if test is None else "test set"
        given = self.model_dump(
            include={"k", "classifier", "holdout", "seed", "vote", "temperature"}
        )
        attributes = prepared.attributes(measures=names, protocol=protocol, **given)
        attributes |= {"warnings": warnings} if warnings else {}
        variables |= prepared.variables() | {"measure": np.array(names, object)}
        best = int(variables["correct"].argmax())
        winner = schema.build(self.kind, variables, **attributes).isel(measure=best)
        sample = partial(map_variables, winner, prepared.samples.rows, prepared.measures[best])
        variables |= stage("lay out the map", sample)
        return schema.build(self.kind, variables, **attributes | basis)

    def collect(self, result: xr.Dataset) -> xr.Dataset:
        if result["confusion"].nbytes <= _LARGEST_LOADED_CONFUSION:
            return result.compute()
        return result.drop_vars("confusion").compute().assign(confusion=result["confusion"])

    def judge(self, result: xr.Dataset) -> None:
        require_score("The best accuracy", float(result["accuracy"].max()), self.fail_below)
        if int(result["grouped_copies"]):
            best = float(result["grouped_accuracy"].max())
            require_score("The best accuracy without copies", best, self.fail_below)

    @staticmethod
    def summary(result: xr.Dataset, measure: str | None) -> Summary:
        from bregdask._results.summaries.ranking import of_evaluation

        return of_evaluation(result, measure)


@takes(Computing)
def evaluate(
    features: Any,
    measures: Sequence[Spec] | Spec | None = None,
    k: int = 1,
    test: Any = None,
    *,
    same: Any = None,
    time: Any = None,
    holdout: float | None = None,
    seed: int = 0,
    recall: float = 1,
    classifier: Classifier = "knn",
    transform: str = "none",
    vote: str = "uniform",
    temperature: float = 0.07,
    retrieval: bool = False,
    fail_below: float | None = None,
    taps: Sequence[float] | None = None,
    **options: Unpack[Computing],
) -> xr.Dataset:
    """How well each measure classifies a labelled feature set; by default, leaving one out.

    Parameters
    ----------
    features
        A feature set with labels, from `read_features` or `as_features`.
    measures
        One measure or several. Default: cosine, Euclidean, and the angle and tangent of each
        built-in cost, less any that is undefined on some row.
    k
        Neighbours that vote. A tied vote goes to the class with the nearest member.
    test
        A labelled feature set to classify, with `features` as the reference set.
    holdout
        Classify this fraction of each class instead, by the rest. Groups stay whole. With `time`,
        the latest rows are classified.
    seed
        The seed of the hold-out, of the folds of a transform that reads the labels, and of a
        search with a `recall` below 1.
    classifier
        ``"knn"``, or ``"nearest-mean"``, where the reference set is the class means.
    vote
        How neighbours are weighed: ``"uniform"``, ``"distance"``, ``"linear"``, ``"softmax"`` or
        ``"kriging"``.
    retrieval
        Add `map_at_r` and `r_precision`, searching as deep as the largest class needs.
    fail_below
        Raise a `RuntimeError` if the best accuracy is below this, after storing any `out`.

    Returns
    -------
    A dataset with the variables that ``bregdask evaluate`` stores. A `confusion` of more than
    134 MB stays lazy.

    Examples
    --------
    >>> result = bd.evaluate(digits, ["cosine", "angle-tv"], out="result.zarr")
    >>> result["accuracy"].to_series().round(4).to_dict()
    {'cosine': 0.9889, 'angle-tv': 0.9254}
    """
    return call(EvaluateJob, locals() | {"measures": listed(measures)}, features="sources")
