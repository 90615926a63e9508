"""The `tune` command: the best nearest-neighbour model of a feature set's labels or target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Unpack

from pydantic import Field

from bregdask._api.calling import call, listed, with_columns
from bregdask._api.command import LabelledCommand, require_score
from bregdask._api.evaluate import COPIES
from bregdask._api.parameters import Computing, takes
from bregdask._errors import InputError, option
from bregdask._options import (
    MAX_K,
    File,
    Infer,
    Planning,
    Recall,
    Source,
    Taps,
    Target,
    Temperature,
    Traits,
    TransformName,
    Vote,
)
from bregdask._registry import HEADS, TRANSFORMS
from bregdask._runtime.job import Searching, Size
from bregdask._store import schema

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._metrics.catalogue import Spec
    from bregdask._metrics.measure import Measure
    from bregdask._results.summaries.summary import Summary
    from bregdask._selection.candidates import Grid
    from bregdask._tasks.context import Context

Copies = Literal["group", "count"]
Score = Literal["accuracy", "balanced-accuracy", "log-loss", "r2", "mae"]

_MODEL = COPIES | schema.declare(
    column=("column", "Each column of the source; #3 if it has no header"),
    column_type=("column", "What it became: number, category, text, date or unused"),
    column_note=("column", "Why it is unused, or how it was read"),
    importance=("column", "How much the held-out score falls if its values are shuffled; or NaN"),
    transform=("candidate", "The candidate's transform"),
    measure=("candidate", "Its measure"),
    vote=("candidate", "Its vote"),
    k=("candidate", "Its number of neighbours"),
    scored_rows=("candidate", "Rows that it was scored on; fewer than all if it dropped out early"),
    accuracy=("candidate", "Its leave-one-out accuracy on those rows, among classes"),
    candidate_score=("candidate", "Its leave-one-out score on those rows, before calibration"),
    brier=("candidate", "For an accuracy, the Brier score of its vote shares; lower is better"),
    chosen=("", "Position of the winner, by brier or else score; of a blend, its heaviest member"),
    blend_score=("", "If a blend won, its leave-one-out score"),
    member_candidate=("member", "Position of each candidate that votes, the chosen one first"),
    member_weight=("member", "Its share of the vote"),
    estimate=("", "The score to expect on new or later rows, corrected for picking the best"),
    estimate_low=("", "Lower end of the estimate's 95% interval"),
    estimate_high=("", "Upper end of the estimate's 95% interval"),
    baseline=("", "The score of the best answer that is the same for every row"),
    step=("step", "The winner's choices in the order in which they are added to Euclidean 1-NN"),
    step_score=("step", "The leave-one-out score once that choice is made"),
    step_rows=("", "Rows that the steps were scored on"),
    copy_group=("sample", "Position of the first of the copies that were left out with it"),
    interpolated_rows=(
        "",
        "Rows that were skipped since they lie between two others of their class",
    ),
    time_block=("sample", "Its block of time, scored from the earlier ones; -1 before the first"),
    known_class=("known_class", "Every class of the training set, sorted"),
    class_size=("known_class", "Its rows"),
    predicted=("sample", "The left-out class or number; empty or NaN without a neighbour"),
    confidence=("sample", "The chance that this class is right"),
    low=("sample", "Lower end of this number's 90% interval"),
    high=("sample", "Upper end of that"),
    label_quality=("sample", "How well the other rows support the label, from 0 to 1"),
    neighbor=("sample rank", "Position along sample of the nearest few, leaving one out; or -1"),
    score=("sample rank", "The measure's value for that neighbour; NaN for none"),
    mean_distance=(
        "sample",
        "Mean distance to the row's k neighbours, which novelty is set against",
    ),
    evidence=("sample sign", "What the row's left-out vote showed, which calibration is fitted on"),
    evidence_class=("sample role", "Its predicted class, that one's strongest rival, and its own"),
    evidence_vote=("sample role", "Their shares of its votes"),
    calibration=("term", "The weights that give a class's confidence, or an interval's scale"),
    odds_calibration=("odds_term", "Further weights of confidence, on log odds and on novelty"),
    prior_weight=("", "How far size, beside votes, decides the probability of the other classes"),
    conformal_score=("quantile", "How far the left-out rows missed, in ascending order"),
    target_spread=("", "Half the width of the interval of a row unlike all the training rows"),
    target_mean=("", "The prediction for a row that has no neighbour"),
    target_floor=("", "No interval reaches below this: 0 if no target is negative"),
    test_accuracy=("", "Accuracy on the test set"),
    test_balanced_accuracy=("", "Mean recall of the test set's classes"),
    test_log_loss=("", "Log loss on the test set"),
    test_r2=("", "R² on the test set"),
    test_mae=("", "Mean absolute error on the test set"),
    test_covered=("", "Share of the test set whose truth is in its 90% set or interval"),
    test_rows=("", "Rows of the test set that were scored"),
    accuracy_without_copies=("", "The winner's leave-one-out accuracy on rows with no exact copy"),
    test_copied_rows=("", "Rows of the test set that have an exact copy in the training set"),
    test_accuracy_without_copies=("", "Accuracy on the test set's other rows"),
)
_REFERENCE = {name: schema.KINDS["features"][name] for name in ("features", "feature")}


class TuneJob(LabelledCommand, Planning):
    """Find the best transform, measure, k and vote, and store them as a model."""

    name = "tune"
    kernels = "model"
    example = "digits.csv --label digit --out model.zarr"
    table_advice = "a model is a Zarr store. Give a name that ends in .zarr"
    kinds = schema.register(
        model=schema.RESULT | _REFERENCE | schema.SENSE | _MODEL | schema.INDEX | schema.RECALL
    )
    artifact = "Choices"
    takes_target = True
    settled_by_input: ClassVar = {"score": ("accuracy", "r2")}

    infer: Infer = True
    measures: Annotated[list[str], Traits("NAME", "--measure", commas=True, measure=True)] = Field(
        [], description="A measure to try. May be repeated. Default: nine that suit most data."
    )
    transforms: Annotated[list[TransformName], Traits("NAME", "--transform", commas=True)] = Field(
        [],
        description=f"A transform to try: none, {TRANSFORMS.in_words()}. May be repeated. "
        "Default: all.",
    )
    votes: Annotated[list[Vote], Traits("NAME", "--vote", commas=True)] = Field(
        [],
        description=f"A vote to try: {HEADS.in_words()}. May be repeated. "
        "Default: all that suit the transform and the measure.",
    )
    k: Annotated[list[Annotated[int, Field(ge=1, le=MAX_K)]], Traits("K", commas=True)] = Field(
        [], description="A number of neighbours to try. May be repeated. Default: 12, up to 63."
    )
    score: Score | None = Field(
        None,
        description="For labels: accuracy (the default), balanced-accuracy or log-loss. For a "
        "target: r2 (the default) or mae.",
    )
    copies: Copies = Field(
        "group",
        description="group leaves a row's copies and near copies out with it. count is for data "
        "whose new rows will repeat old ones.",
    )
    time_limit: Annotated[float | None, Traits("SECONDS")] = Field(
        None,
        gt=0,
        allow_inf_nan=False,
        description="Try only as many transforms and measures as should take so long.",
    )
    temperature: Temperature = 0.07
    taps: Taps = None
    test: Source = Field(None, description="A labelled test set to score the winner on.")
    test_labels: File = Field(None, description="File of labels for an array given as test.")
    seed: int = Field(
        0, ge=0, description="Seed of the folds, the halving, the bootstrap and the search."
    )
    recall: Recall = 1
    fail_below: Target = None

    def _grid(self) -> Grid:
        from bregdask._metrics.catalogue import resolve
        from bregdask._model.heads import head_named
        from bregdask._selection.candidates import Grid

        for spec, name in zip(self.value("measures"), self.measures, strict=True):
            if not isinstance(spec, str) and resolve(spec):
                try:
                    resolve(name)
                except InputError:
                    raise InputError(
                        f"A model names its measure and holds no code, so it could not find {name} "
                        "again. Register the cost under the entry point group bregdask.costs."
                    ) from None
        measures = {m.name: m for m in (resolve(name, self.taps) for name in self.measures)}
        named = self.transforms, [*measures.values()], self.votes, self.k
        grid = Grid(*named, self.temperature, self.time_limit)
        for measure in grid.measures:
            if not grid.votes_for(measure):
                head_named(self.votes[0], 1, self.temperature, measure)
        return grid

    def _score(self, of_classes: bool) -> str:
        from bregdask._results.scores import SCORES

        suited = [name for name, each in SCORES.items() if each.of_classes == of_classes]
        if (score := self.score or suited[0]) not in suited:
            raise InputError(
                f"{option('score', score)} does not suit {'labels' if of_classes else 'a target'}. "
                f"Give {' or '.join(option('score', name) for name in suited)}."
            )
        if self.fail_below is not None and self.score in ("log-loss", "mae"):
            raise InputError(
                f"{option('fail_below')} needs a score for which higher is better, and "
                f"{self.score} is not one. Leave it out, or give another {option('score')}."
            )
        return score

    def resolve_measures(self) -> list[Measure]:
        """The score is checked here too, since this comes before anything is read."""
        if self.label or self.labels or self.target:
            self._score(not self.target)
        return list({m.name: m for _, m in self._grid().pairings(features=3)}.values())

    def size(self, rows: list[int], width: int) -> Size:
        deepest = min(max([63, *self.k]) + 1, max(1, rows[0] - 1))
        dense = rows[0] * (8 * width + 120)
        return Size(rows[0], None, dense, at_most=self.inputs()[0].sparse, k=deepest)

    def searches(self, size: Size, width: int) -> list[Searching]:
        """Nobody knows yet who survives a round, so each pipeline has an equal chance."""
        from bregdask._preprocess.transforms.transform import is_supervised
        from bregdask._protocols.folds import FOLDS
        from bregdask._selection.halving import expected

        grid = replace(self._grid(), sparse=self.inputs()[0].sparse)
        pairings, rows, k = grid.pairings(width), size.reference, size.k or 1
        rounds, final = expected(rows, FOLDS, [is_supervised(name) for name, _ in pairings])
        found = []
        for name, measure in pairings:
            queries, views = (-(-rows // FOLDS), FOLDS) if is_supervised(name) else (None, 1)
            found.append(Searching(measure, rows, queries, k, times=views * final))
            found += [Searching(measure, rows, asked, k, times=chance) for asked, chance in rounds]
        return [search._replace(one_of_many=True) for search in found]

    def compute(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        from bregdask._model.predictions import predictions
        from bregdask._model.stored import StoredModel
        from bregdask._selection.training import train

        features, test = data["sources"], data.get("test")
        if "label" in features and "target" in features:
            raise InputError(
                f"The rows have both labels and a target. Give {option('label')} or "
                f"{option('target')}, and not both."
            )
        how: dict[str, Any] = {"invalid": self.invalid, "context": context}
        score = self._score("target" not in features)
        choices: dict[str, Any] = {"score": score, "group_copies": self.copies == "group"}
        model = train(self._grid(), features, test, seed=self.seed, **choices, **how)
        own = {
            "measures",
            "transforms",
            "votes",
            "k",
            "copies",
            "time_limit",
            "temperature",
            "seed",
        }
        model.attrs["parameters"] |= self.model_dump(include=own) | {"score": score}
        if test is not None:
            found = predictions(stored := StoredModel(model), test, tested=True, **how)
            scores = {"copied_rows": found["has_copy"].sum()} | stored.target.assessed(found)
            tested = {f"test_{name.removeprefix('labelled_')}": v for name, v in scores.items()}
            model = model.assign(schema.build(self.kind, tested).variables)
        return StoredModel(model).with_index(context)

    def judge(self, result: xr.Dataset) -> None:
        require_score("The estimate", float(result["estimate"]), self.fail_below)

    @staticmethod
    def summary(result: xr.Dataset, measure: str | None) -> Summary:
        from bregdask._results.summaries.models import of_model

        return of_model(result)


@takes(Computing)
def tune(
    features: Any,
    *,
    label: Any = None,
    target: Any = None,
    group: Any = None,
    same: Any = None,
    time: Any = None,
    id: Any = None,
    drop: Sequence[str] | str = (),
    keep: Sequence[str] | str = (),
    infer: bool = True,
    measures: Sequence[Spec] | Spec | None = None,
    transforms: Sequence[str] | str | None = None,
    votes: Sequence[str] | str | None = None,
    k: Sequence[int] | int | None = None,
    score: Score | None = None,
    copies: Copies = "group",
    time_limit: float | None = None,
    temperature: float = 0.07,
    test: Any = None,
    seed: int = 0,
    recall: float = 1,
    fail_below: float | None = None,
    taps: Sequence[float] | None = None,
    **options: Unpack[Computing],
) -> xr.Dataset:
    """The best nearest-neighbour model of some labels or a target, and how well it will do.

    Every combination of the values given is scored by leaving one out. One value for each of the
    four builds that model without a search.

    Parameters
    ----------
    features
        A data frame, or a feature set from `read_features` or `as_features`. To settle a column's
        type yourself, make the set with one of those.
    label
        The frame's column of classes, or the class of each row.
    target
        The number to predict, in the same form, in place of a label.
    group
        The group of each row, in the same form. Groups are kept apart.
    time
        A date or a number for each row, in the same form. Neighbours must be earlier, and the
        estimate is for later rows.
    id
        A distinct name for each row, in the same form.
    drop
        Columns of the frame to leave out.
    keep
        Columns of the frame that are no features, and go into results as text.
    infer
        Work out the type of each of the frame's columns, fill gaps and set ids aside.
    measures
        One measure or several. Default: nine that suit most data, less those that these rows do
        not allow; for sparse rows, seven that leave them sparse.
    transforms
        Any of ``"none"``, ``"standard"``, ``"range"``, ``"rank"``, ``"relevance"``,
        ``"within-class"``, ``"learned"`` and ``"additive"``. Default: all, or for sparse rows only
        the first.
    votes
        Any of ``"uniform"``, ``"distance"``, ``"linear"``, ``"softmax"`` and ``"kriging"``.
        Default: all that suit the transform and the measure.
    k
        One number of neighbours or several. Default: twelve, from 1 to 63.
    score
        For labels, ``"accuracy"`` (the default); ``"balanced-accuracy"`` to weigh every class
        equally, in the pick, the estimate and the predictions; or ``"log-loss"`` for the best
        probabilities. For a target, ``"r2"`` (the default) or ``"mae"``.
    copies
        ``"group"`` leaves a row's copies and near copies out with it, and drops rows that SMOTE
        made. ``"count"`` is for data whose new rows will repeat old ones.
    time_limit
        Seconds for the search. It then tries only as many transforms and measures as should fit,
        and the attribute `untried` names the others.
    test
        A labelled feature set to score the winner on. It has no part in the choice.
    seed
        The seed of the folds, the halving, the bootstrap and a search with a `recall` below 1.
    fail_below
        Raise a `RuntimeError` if the estimate is below this, after storing any `out`.

    Returns
    -------
    A model for `predict`. `chosen` is the winner's position along `candidate`, and `estimate` its
    score to expect on new rows, between `estimate_low` and `estimate_high`.

    Examples
    --------
    >>> model = bd.tune(digits, measures=["euclidean", "cosine"], transforms="none")
    >>> model["measure"].values[model["chosen"]], model["estimate"].round(2).item()
    ('cosine', 0.99)
    """
    measures, transforms, votes, k = map(listed, (measures, transforms, votes, k))
    return call(TuneJob, with_columns(locals()), features="sources")
