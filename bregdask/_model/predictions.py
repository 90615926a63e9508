"""A stored model's predictions for a feature set, as the variables of a result."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bregdask._audit.copies import has_copy
from bregdask._data.alignment import aligned, widened
from bregdask._data.formats.columns import FILTERS
from bregdask._data.set_aside import like_model
from bregdask._errors import InputError
from bregdask._metrics.rules import FINITE
from bregdask._model.conformal import just_below, novelties
from bregdask._model.drift import drift_variables
from bregdask._model.model import Member, Model, mean_distance
from bregdask._model.near_far import of_new_rows
from bregdask._model.stored import StoredModel
from bregdask._model.target import Target, Votes
from bregdask._model.union import LISTS, union
from bregdask._options import Invalid
from bregdask._preprocess.encoding import is_encoded, off_topic
from bregdask._preprocess.transforms.scalers import Multiply
from bregdask._preprocess.transforms.transform import chain
from bregdask._protocols.prepare import Prepared, checked
from bregdask._protocols.subset import Subset, skipped_rows
from bregdask._results.scores import COVERAGE
from bregdask._store.schema import GALLERY
from bregdask._store.sparse_array import sparse_rows
from bregdask._store.store import INDEX_ROWS
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows


def predictions(
    stored: StoredModel,
    features: xr.Dataset,
    invalid: Invalid | None,
    context: Context,
    *,
    scale: float = 1,
    tested: bool = False,
    coverage: float = COVERAGE,
    explained: bool = False,
) -> dict[str, Any]:
    """The neighbour lists may stay lazy.

    The rows are first multiplied by `scale`. If they are `tested`, none has a neighbour in its
    group, and `has_copy` marks those that are among the training rows. If they are `explained`,
    their heaviest neighbours get `near` and `far` columns.
    """
    if context.strategy == "stored-cells" and "index_size" in stored.dataset:
        stored = StoredModel(stored.with_index(context))  # made again, if it is stale
    features, training = _sides(stored, features, tested)
    rows, defined = _checked(stored, features, training, scale, invalid, context)
    known, asked = Prepared(
        [], Subset.of(training), rows, known_filters=stored.filters
    ).labelled_rows()
    assert asked is not None
    model, first = stored.model(known), stored.members[0]
    found = model.answer_all(asked, defined, partial(_voted, stored, context))
    if not defined.all():  # The model's measure has no value there.
        found["novelty"][~defined] = 1
        found["score"][~defined] = found["separation"][~defined] = np.nan
    found["novelty"][off_topic(rows.features, rows.positions)] = 1
    told = {name: found[name] for name in (*LISTS, "novelty")}
    found = stored.target.variables(found, stored.dataset.variables, coverage) | told
    if explained:
        work = partial(of_new_rows, stored, model.indexes[0], rows.rows, defined, told)
        found |= context.monitor.stage("find the near and far columns", work)
    if tested:
        found["has_copy"] = context.monitor.stage(
            "find the exact copies", partial(has_copy, known, asked)
        )
    else:
        of_model = training, lambda: stored.sample, stored.groups, first
        work = partial(drift_variables, *of_model, rows.rows, told["novelty"])
        found |= context.monitor.stage("test for drift", work)
    found |= {name: rows.column(name) for name in ("sample", "label", "target", "group", *FILTERS)}
    found |= {"coverage": coverage, "higher_is_closer": first.measure.higher_is_closer}
    return found | rows.kept() | skipped_rows([rows])


def check_rows(stored: StoredModel, features: xr.Dataset, invalid: Invalid, scale: float) -> None:
    """Refuse what `predictions` would."""
    _checked(stored, *_sides(stored, features, False), scale, invalid, Context())


def _sides(stored: StoredModel, new: xr.Dataset, grouped: bool) -> tuple[xr.Dataset, xr.Dataset]:
    new, training = like_model(new, stored.dataset), stored.training_set(grouped=grouped)
    return new, widened(training, new) if stored.takes_any_width else training


def _voted(
    stored: StoredModel, context: Context, model: Model, rows: LabelledRows
) -> dict[str, Any]:
    judged, found = model.vote(rows, judged_votes, context, least_depth(stored.members[0]))
    judged["novelty"] = _novelty(stored, judged.pop("mean_distance"))
    lists, most = union(model.members, found, judged.pop("weight")), stored.dataset.sizes["sample"]
    if spare := sum(min(m.head.k, most) for m in stored.members) - lists["weight"].shape[1]:
        # A stand-in has one member.
        lists = {
            n: np.pad(a, [(0, 0), (0, spare)], constant_values=LISTS[n]) for n, a in lists.items()
        }
    return judged | lists


def least_depth(first: Member) -> int:
    """The neighbours that the first member finds: one more than a prediction looks at."""
    return max(first.head.k + 1, Target.evidence_depth) + 1


def _checked(
    stored: StoredModel,
    features: xr.Dataset,
    training: xr.Dataset,
    scale: float,
    invalid: Invalid | None,
    context: Context,
) -> tuple[Subset, np.ndarray]:
    """The rows to predict, as the training rows were read; and if each member is defined on each.

    A measure that `tune` picked unasked must not refuse a finite row. One that was named may.
    """
    if (sparse := sparse_rows(variable := features.variables["features"])) is not None:
        features, scale = features.assign(features=(variable.dims, sparse.scaled(scale))), 1
    # Medians are scaled already, and categories never are.
    early, scale = (scale, 1) if is_encoded(training) or is_encoded(features) else (1, scale)
    rows, stage = Subset.of(aligned(features, training, early)), context.monitor.stage
    scaling = None if scale == 1 else Multiply(scale)
    named = bool(stored.parameters["measures"])
    finite = replace(stored.members[0].measure, rules=(FINITE,))
    if not named or scaling or any(member.transform for member in stored.members):
        (rows,) = stage("check the values", partial(checked, [rows], [finite], invalid))
    defined = np.ones(len(rows), bool)
    for member in stored.members:
        rows = replace(rows, transform=chain(scaling, member.transform))
        if named:
            (rows,) = stage("check the rows", partial(checked, [rows], [member.measure], invalid))
            continue
        for fault in stage("check the rows", partial(rows.faults, [member.measure], every=True))[0]:
            defined[np.searchsorted(rows.positions, fault.rows)] = False
    return replace(rows, transform=scaling), defined[: len(rows)]


def judged_votes(target: Target, votes: Votes) -> Arrays:
    distance = mean_distance(votes.nearest, votes.head.k)
    return target.judge(votes) | {"weight": target.parts(votes), "mean_distance": distance}


def _novelty(stored: StoredModel, distance: np.ndarray) -> np.ndarray:
    rows = stored.dataset.sizes["sample"]
    with suppress(KeyError, InputError):  # There is no index, or it is damaged.
        ascending = stored.index["index_distance"]
        if "time" in stored.dataset:  # The earliest rows have no distance.
            rows = _count_below(ascending, np.array([np.inf]))[0]
        return _count_below(ascending, just_below(distance)) / rows
    return novelties(np.sort(stored.dataset["mean_distance"].values), distance)


def _count_below(ascending: xr.Variable, values: np.ndarray) -> np.ndarray:
    """`searchsorted`, by a bisection that reads few of the chunks."""
    if len(ascending) <= max(4, len(values)) * INDEX_ROWS:
        return np.searchsorted(ascending.values, values)
    half, counts = len(ascending) // (2 * INDEX_ROWS) * INDEX_ROWS, np.empty(len(values), int)
    if (low := values <= ascending[half].values).any():
        counts[low] = _count_below(ascending[:half], values[low])
    if not low.all():
        counts[~low] = half + _count_below(ascending[half:], values[~low])
    return counts


def gallery_variables(model: xr.Dataset) -> dict[str, xr.Variable]:
    """The training rows' ids, labels and kept text as predictions name them, still unread."""
    found = {}
    for name in GALLERY:
        own = "sample" if name == "gallery_id" else name.removeprefix("gallery_")
        if own in model.variables:
            found[name] = variable = model.variables[own].to_base_variable().copy(deep=False)
            variable.dims, variable.encoding = GALLERY[name].dims, {}
            variable.attrs = {"long_name": GALLERY[name].meaning}
    return found
