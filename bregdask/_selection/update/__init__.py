"""From a model to one with other rows and the same members."""

from collections.abc import Sequence
from functools import partial

import xarray as xr

from bregdask._errors import InputError
from bregdask._model.stored import StoredModel
from bregdask._options import Invalid
from bregdask._protocols.subset import skipped_rows
from bregdask._results.wording import count
from bregdask._selection.update import due, ids
from bregdask._selection.update.change import Change, usable_rows
from bregdask._selection.update.forgetting import forgotten
from bregdask._selection.update.renewal import renewed
from bregdask._store.schema import INDEX, SKIPPED, build
from bregdask._tasks.context import Context

# The attributes that tell of the run which made a store.
_OF_A_RUN = (
    *("finished", "fingerprint", "checksums", "started", "created", "flow_run_id"),
    *("versions", "timings", "strategies", "warnings"),
)


def updated(
    stored: StoredModel,
    features: xr.Dataset | None,
    remove: Sequence[str],
    *,
    scale: float,
    invalid: Invalid,
    context: Context,
) -> xr.Dataset:
    """A model without its index. The new rows are first multiplied by `scale`."""
    rows = None if features is None else usable_rows(stored, features, scale, invalid, context)
    old, stage = stored.dataset, context.monitor.stage
    outdated = [name for name in old.variables if str(name).startswith(("test_", "new_"))]
    lasting = old.drop_vars([*INDEX, *SKIPPED, *outdated], errors="ignore")
    change = stage("match the ids", partial(Change.of, lasting, rows, remove))
    if len(change.ids) <= (k := max(member.head.k for member in stored.members)):
        raise InputError(
            f"That would leave {count(len(change.ids), 'row')}, and the model needs more than the "
            f"{k:,} that vote. Remove fewer, or run tune on the rest."
        )
    scores, worse = due.tested(stored, change, context)
    model = change.applied(lazy=context.stored)
    if len(change.gone):
        model = stage("forget the rows", partial(forgotten, model))
    variables = renewed(change, model, context) | scores | change.counts
    variables["changed_rows"] = int(old.get("changed_rows", 0)) + sum(change.counts.values())
    variables["next_id"] = max(ids.next_id(old), ids.next_id(model))
    made = build("model", variables | skipped_rows([rows] if rows else []))
    model = model.drop_vars(made.variables, errors="ignore").assign(made.variables)

    reasons = due.reasons(old, model, worse)
    model = model.assign(build("model", {"tuning_due": bool(reasons)}).variables).drop_encoding()
    model.attrs = {key: value for key, value in model.attrs.items() if key not in _OF_A_RUN}
    model.attrs |= {"parameters": dict(stored.parameters), "tuning_due_since": reasons}
    return model.assign_attrs({"classes": model.sizes["known_class"]} if "label" in model else {})
