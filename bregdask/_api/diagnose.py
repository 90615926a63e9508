"""The `diagnose` command: how far the data is from the four assumptions that Loog examines."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from bregdask._api.calling import call
from bregdask._api.command import SourceCommand
from bregdask._api.parameters import Checking, takes
from bregdask._errors import InputError, option
from bregdask._store import schema

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._results.summaries.summary import Summary
    from bregdask._tasks.context import Context

MAX_MEAN_VALUES = 2**25  # classes × features

_DIAGNOSIS = schema.declare(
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


class DiagnoseJob(SourceCommand):
    """Measure how far the data is from the assumptions behind whitened cosine."""

    name = "diagnose"
    example = "digits.csv --label digit --out diagnosis.zarr"
    kinds = schema.register(diagnose=schema.SKIPPED | schema.WHITENING | _DIAGNOSIS)

    def compute(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        from bregdask._audit.class_rules import compare_rules, whitened_norms
        from bregdask._audit.class_shapes import class_shapes
        from bregdask._metrics.catalogue import resolve
        from bregdask._neighbors.means import sums_by
        from bregdask._protocols.prepare import prepare
        from bregdask._protocols.subset import require_labels

        require_labels(data["sources"])
        prepared = prepare([resolve("mahalanobis")], data["sources"], None, self.invalid, context)
        classes, (codes,) = prepared.codes("label")
        rows, fit, stage = prepared.reference.rows, prepared.fit, context.monitor.stage
        assert fit is not None
        _check_classes(classes.tolist(), rows.width)
        sums = stage("average the classes", lambda: sums_by(rows, codes))
        means, priors = sums.totals / sums.counts[:, None], sums.counts / len(rows)
        shapes = stage("measure each class", lambda: class_shapes(rows, codes, means, fit.matrix))
        compared = stage("compare the rules", lambda: compare_rules(rows, codes, means, fit))
        variables = {
            "class_label": classes,
            "class_size": sums.counts,
            "prior": priors,
            "class_mean": means,
            "mean_norm": whitened_norms(means, fit),
            "within_trace": priors @ shapes.pop("trace"),
            "between_trace": priors @ whitened_norms(means - fit.mean, fit) ** 2,
            "between_bound": len(classes) * (len(classes) - 1) / 2,
            "whitening_mean": fit.mean,
            "whitening_matrix": fit.matrix,
        }
        variables |= shapes | compared | prepared.skipped
        return schema.build(self.kind, variables, **prepared.attributes())

    @staticmethod
    def summary(result: xr.Dataset, measure: str | None) -> Summary:
        import pandas as pd

        from bregdask._results.lookup import plain
        from bregdask._results.summaries.diagnosis import explain
        from bregdask._results.summaries.summary import of_variables

        by_class = {
            name: plain(variable.values)
            for name, variable in result.variables.items()
            if variable.dims == ("class_label",)
        }
        classes = pd.DataFrame({"class": by_class.pop("class_label")} | by_class)
        headline = "How far the data is from the assumptions behind whitened cosine."
        summary = of_variables(result, headline)
        summary.tables, summary.notes = {"classes": classes} | summary.tables, explain(result)
        return summary


def _check_classes(classes: list[Any], width: int) -> None:
    if len(classes) == 1:
        raise InputError(
            f"Every row has the label {classes[0]!r}, and a diagnosis compares classes. "
            "Give two or more."
        )
    if len(classes) * width > MAX_MEAN_VALUES:
        raise InputError(
            f"There are {len(classes):,} classes of {width:,} features, and a diagnosis takes up "
            f"to {MAX_MEAN_VALUES // width:,} such classes. Check {option('label')}, or choose "
            f"some with {option('classes')}."
        )


@takes(Checking)
def diagnose(features: Any, **options: Unpack[Checking]) -> xr.Dataset:
    """How far a labelled feature set is from the four assumptions behind whitened cosine.

    Parameters
    ----------
    features
        A feature set with labels, from `read_features` or `as_features`.

    Returns
    -------
    A dataset with the variables that ``bregdask diagnose`` stores.

    Examples
    --------
    >>> bd.diagnose(digits)["class_size"].values
    array([178, 182, 177, 183, 181, 182, 181, 179, 174, 180])
    """
    return call(DiagnoseJob, locals(), features="sources")
