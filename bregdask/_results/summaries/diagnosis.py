"""A diagnosis in plain words: one paragraph for each assumption, then the two rules."""

import numpy as np
import xarray as xr

from bregdask._results.wording import count, percent, printable


def explain(dataset: xr.Dataset) -> list[str]:
    found = dataset.drop_dims(["feature", "skipped"], errors="ignore").compute()
    rank, features = dataset.sizes["whitened"], dataset.sizes["feature"]
    singular = f", which span only {count(rank, 'dimension')}" if rank < features else ""
    opening = (
        f"{count(int(found['class_size'].sum()), 'sample')} in "
        f"{count(found.sizes['class_label'], 'class', 'classes')}, with "
        f"{count(features, 'feature')}{singular}. Whitened cosine has been read as a Bayes rule "
        "under four assumptions. Loog showed that no data meets all four."
    )
    return [
        opening,
        f"1. Each class is normal. {_normality(found)}",
        f"2. The classes are equally likely. {_priors(found)}",
        f"3. Each class has the covariance of all the data. {_covariances(found, rank)}",
        f"4. Whitened samples and class means have norm 1. {_norms(found)}",
        _rules(found),
    ]


def _class(found: xr.Dataset, position: int | np.integer) -> str:
    return f"class '{printable(found['class_label'].values[position])}'"


def _extremes(found: xr.Dataset, name: str, style: str) -> str:
    values = found[name].values
    low, high = (
        f"{values[i]:{style}} ({_class(found, i)})" for i in (values.argmin(), values.argmax())
    )
    return f"from {low} to {high}"


def _normality(found: xr.Dataset) -> str:
    failed = found["non_normal"].values
    untested = int(np.isnan(failed).sum())
    if untested == len(failed):
        return "Not tested: every class has too few samples, or no spread."
    share, worst = np.nanmean(failed), np.nanargmax(failed)
    verdict = "Little speaks against it" if failed[worst] <= 0.1 else "Not met"
    rest = f" Too small or flat to test: {count(untested, 'class', 'classes')}." if untested else ""
    return (
        f"{verdict}: the average class fails a test of normality along {share:.0%} of the whitened "
        f"axes, where chance gives about 1%. The furthest is {_class(found, worst)}, at "
        f"{failed[worst]:.0%}, with a typical skewness of {found['skewness'].values[worst]:.2f} "
        f"and excess kurtosis of {found['kurtosis'].values[worst]:.2f} (normal: 0 and 0).{rest}"
    )


def _priors(found: xr.Dataset) -> str:
    sizes = found["class_size"].values
    ratio = sizes.max() / sizes.min()
    if ratio == 1:
        return f"Met: each has {count(int(sizes[0]), 'sample')}."
    return (
        f"{'Nearly met' if ratio <= 1.25 else 'Not met'}: their shares run "
        f"{_extremes(found, 'prior', '.2%')}, a ratio of {ratio:,.2f}."
    )


def _covariances(found: xr.Dataset, rank: int) -> str:
    chance = np.sqrt((rank + 1) / found["class_size"].values)
    verdict = (
        "Little speaks against it" if (found["covariance_gap"] <= 2 * chance).all() else "Not met"
    )
    return (
        f"{verdict}: after whitening, their relative distance from it runs "
        f"{_extremes(found, 'covariance_gap', '.2f')}, where 0 is equal and chance gives a class "
        f"of median size about {np.median(chance):.2f}. The assumption also needs all class means "
        f"to coincide. Here {percent(float(found['between_trace']) / rank)} of the whitened "
        f"variance lies between the classes and {percent(float(found['within_trace']) / rank)} "
        "within them."
    )


def _norms(found: xr.Dataset) -> str:
    least, mean, most = (float(found[f"sample_norm_{name}"]) for name in ("min", "mean", "max"))
    norms = np.r_[least, most, found["mean_norm"]]
    between, bound = float(found["between_trace"]), float(found["between_bound"])
    return (
        f"{'Met' if np.allclose(norms, 1) else 'Not met'}: the samples' norms run from "
        f"{least:,.2f} to {most:,.2f}, with a mean of {mean:,.2f}, and the class means' "
        f"{_extremes(found, 'mean_norm', ',.2f')}. Means of norm 1 would hold the trace of the "
        f"whitened between-class covariance to {bound:,.0f} or less; it is {between:,.2f}."
    )


def _rules(found: xr.Dataset) -> str:
    _, agreement, centred = found["agreement"].values
    bayes, cosine, centred_cosine = map(percent, found["rule_accuracy"].values)
    verdict = "give the same answers here" if agreement == 1 else "differ here"
    return (
        f"The two rules {verdict}. The nearest class mean by whitened cosine is the nearest by "
        f"Mahalanobis distance for {percent(agreement)} of the samples ({percent(centred)} after "
        "centring). They always agree when the whitened means have equal norms, whether or not "
        f"these are 1. Mahalanobis distance gives the true class for {bayes}, whitened cosine for "
        f"{cosine}, and centred for {centred_cosine}. No sample was left out for these figures; "
        "for fair ones, run evaluate with --classifier nearest-mean."
    )
