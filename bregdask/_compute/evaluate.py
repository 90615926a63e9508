"""How well each measure classifies a labelled feature set."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from bregdask._analysis.scoring import assess
from bregdask._compute.codes import encode
from bregdask._compute.holdout import hold_out
from bregdask._compute.increment import earlier_findings
from bregdask._compute.knn import check_k, gallery_variables, neighbour_variables, protocol
from bregdask._compute.remarks import remark_on_test_set, remark_on_units
from bregdask._compute.selection import Selection
from bregdask._compute.study import study
from bregdask._errors import InputError
from bregdask._io.schema import build
from bregdask._measures.catalogue import DEFAULT, Spec, resolve
from bregdask._options import Classifier, Invalid
from bregdask._search.context import Context
from bregdask._search.means import ClassMeans
from bregdask._search.neighbors import find_neighbours


def evaluate(
    features: xr.Dataset,
    test: xr.Dataset | None,
    *,
    measures: Sequence[Spec],
    taps: Sequence[float] | None = None,
    k: int,
    holdout: float | None,
    seed: int,
    classifier: Classifier,
    invalid: Invalid = "error",
    previous: xr.Dataset | None = None,
    context: Context,
) -> xr.Dataset:
    _check(features, test, holdout)
    chosen = {m.name: m for m in (resolve(spec, taps) for spec in measures or DEFAULT)}
    split = None if holdout is None else partial(_split, holdout, seed)
    settled = study(
        list(chosen.values()), features, test, invalid, context, optional=not measures, split=split
    )
    classes, labels = settled.codes("label")
    gallery, queries = settled.members(labels)
    remark_on_units(settled)
    if queries is not None:
        remark_on_test_set(settled, classes, *labels)
    obstacle = None if holdout is None else "a hold-out is drawn anew from all the rows"
    if classifier == "nearest-mean":
        obstacle = "class means are fitted to the data"
    earlier, basis = earlier_findings(settled, k, previous, context, obstacle)

    tagged = [(f"measure-{n}", measure) for n, measure in enumerate(settled.measures)]
    if classifier == "knn":
        check_k(k, settled)
        found = [
            find_neighbours(tag, measure, gallery, queries, k, context, earlier.get(measure.name))
            for tag, measure in tagged
        ]
        variables, gallery_classes = gallery_variables(settled), gallery.labels
    else:
        means = context.monitor.stage(
            "average the classes", lambda: ClassMeans(gallery, queries, grouped=settled.grouped)
        )
        gallery_classes = means.classes.codes
        if k > len(gallery_classes):
            raise InputError(
                f"k is {k:,}, but there are only {len(gallery_classes):,} class means. Lower -k."
            )
        found = [means.nearest(tag, measure, k, context) for tag, measure in tagged]
        variables = dict.fromkeys(("gallery_id", "gallery_label"), classes[gallery_classes])

    names = [measure.name for measure in settled.measures]
    variables |= _stacked(list(map(neighbour_variables, settled.measures, found)))
    variables |= context.monitor.stage(
        "count the votes",
        lambda: assess(
            variables["neighbor"],
            variables["ties"],
            variables["ties_correct"],
            labels[-1],
            gallery_classes,
            classes,
            voters=k if classifier == "knn" else 1,
            leave_one_out=queries is None and classifier == "knn",
        ),
    )
    how = protocol(settled) if queries is None else "test set" if holdout is None else "hold-out"
    attributes = settled.attributes(
        measures=names, k=k, classifier=classifier, protocol=how, holdout=holdout, seed=seed
    )
    variables |= settled.variables() | {"measure": np.array(names, object)}
    return build("evaluate", variables, **attributes | basis)


def _check(features: xr.Dataset, test: xr.Dataset | None, holdout: float | None) -> None:
    if test is not None and holdout is not None:
        raise InputError("A test set and a hold-out are both given. Choose one.")
    if "label" not in features:
        raise InputError(
            "The features have no labels. Name their column with --label, or give --labels for an "
            "array. In Python, pass read_features(path, label=...) or as_features(x, labels)."
        )
    if test is not None and "label" not in test:
        raise InputError("The test set has no labels. For an array, give --test-labels.")


def _split(fraction: float, seed: int, rows: Selection) -> tuple[Selection, Selection]:
    def codes(name: str) -> np.ndarray:
        return encode((rows.features.variables[name], rows.positions))[1][0]

    groups = codes("group") if "group" in rows.features else None
    tested = hold_out(codes("label"), groups, fraction, seed)
    gallery, test = rows.positions[~tested], rows.positions[tested]
    return replace(rows, positions=gallery), replace(rows, positions=test)


def _stacked(each: list[dict[str, Any]]) -> dict[str, Any]:
    """The measures' variables along a new first axis. Their blocks may differ in size."""
    stacked: dict[str, Any] = {}
    for name, first in each[0].items():
        if isinstance(first, da.Array):
            stacked[name] = da.stack(
                [one[name].rechunk(first.chunks, method="tasks") for one in each]
            )
        else:
            stacked[name] = np.array([one[name] for one in each])
    return stacked
