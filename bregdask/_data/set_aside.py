"""Feature sets without the columns that a model has set aside."""

from collections.abc import Sequence

import xarray as xr

from bregdask._data.formats.columns import extra_columns, fold
from bregdask._preprocess.encoding import Encoding, numeric_columns


def like_model(features: xr.Dataset, model: xr.Dataset) -> xr.Dataset:
    """Less the columns that the model does not use. Those without names go by their places."""
    own, wanted = numeric_columns(features), numeric_columns(model)
    if not isinstance(own, range) and (extra := extra_columns(own, wanted, "The new rows")):
        return without_columns(features, extra)  # The columns of numbers come first.
    names, places = (model.attrs.get(key, []) for key in ("set_aside", "set_aside_positions"))
    if not names or (width := len(numeric_columns(features))) == len(numeric_columns(model)):
        return features
    own = Encoding.of(features).columns
    if all(isinstance(name, str) for name in (*own, *names)):
        unwanted = set(map(fold, names))
        places = [at for at, name in enumerate(own) if fold(str(name)) in unwanted]
    elif width != len(numeric_columns(model)) + len(names):
        return features
    return without_columns(features, places)


def without_columns(features: xr.Dataset, positions: Sequence[int]) -> xr.Dataset:
    kept = sorted(set(range(features.sizes["feature"])) - set(positions))
    features = features.isel(feature=kept)
    if features["features"].chunks:
        features["features"] = features["features"].chunk(feature=-1)
    if numbers := features.attrs.get("column_numbers"):
        return features.assign_attrs(
            column_numbers=[numbers[at] for at in kept if at < len(numbers)]
        )
    return features
