"""Whether a model's index still describes the model, which may have been edited since."""

import xarray as xr

from bregdask._store.integrity import unedited
from bregdask._store.schema import INDEX
from bregdask._tasks.digests import checksum

_BY_ROW = ("features", "mean_distance")
_MAPPING = ("measure", "transform", "whitening", "member_candidate")  # the starts of names


def noting_sources(model: xr.Dataset) -> xr.Dataset:
    """A model that has just been given its index, with the checksums of what that was made from."""
    sums = _of_mapping(model) | {name: checksum(model.variables[name]) for name in _BY_ROW}
    noted = model.variables["index_size"].copy(deep=False)
    noted.attrs = noted.attrs | {"made_from": sums}
    return model.assign(index_size=noted)


def is_current(model: xr.Dataset) -> bool:
    """The rows of a store that nobody has edited are not read to find out."""
    sums = model.variables["index_size"].attrs.get("made_from", {})
    if {name: value for name, value in sums.items() if name not in _BY_ROW} != _of_mapping(model):
        return False
    doubtful = set(_BY_ROW) - unedited(model, _BY_ROW)
    return all(checksum(model.variables[name]) == sums[name] for name in doubtful)


def is_harmless(model: xr.Dataset) -> bool:
    """Whether it has an index that is never searched, and holds no rows but the model's own."""
    needed = {*INDEX, "features"} - {"index_sample"}
    if not needed <= model.variables.keys() or "made_from" in model["index_size"].attrs:
        return False
    rows, copy = model.variables["features"], model.variables["index_features"]
    return len(rows) == len(copy) and checksum(rows[model["index_position"].values]) == checksum(
        copy
    )


def _of_mapping(model: xr.Dataset) -> dict[str, str]:
    """Of all that takes a row to its vector."""
    names = [name for name in map(str, model.variables) if name.startswith(_MAPPING)]
    small = {name: model.variables[name].compute(scheduler="synchronous") for name in names}
    taps = xr.Variable("tap", list(map(float, model.attrs.get("taps") or [])))
    return {name: checksum(variable) for name, variable in (small | {"taps": taps}).items()}
