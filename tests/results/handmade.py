"""Results built from neighbour lists written out by hand, so that every answer is known.

Here alone do the tests of results reach inside.
"""

import json
from tempfile import TemporaryDirectory

import dask.array as da
import hooks
import numpy as np
from command_line import cli

from bregdask._selection.evaluation import assess
from bregdask._store import schema, store

HOSTILE = ["<script>alert(1)</script>", "[bold]", "$x$", "=1+1", "[/b] $\\bad{$ 猫"]


def evaluation(lists, labels, ids=None, *, ties=None, extra=None, **attrs):
    """A leave-one-out evaluation. `ties` maps a measure to its (ties, ties_correct)."""
    neighbor = np.array([np.reshape(rows, (len(labels), -1)) for rows in lists.values()])
    ids = np.arange(len(labels)) if ids is None else np.array(ids)
    classes, codes = np.unique(labels, return_inverse=True)
    codes = codes.astype(np.int32)
    tied = (neighbor[..., 0] >= 0).astype(int)
    tied_correct = tied * (codes[neighbor[..., 0]] == codes)
    for name, pair in (ties or {}).items():
        tied[list(lists).index(name)], tied_correct[list(lists).index(name)] = pair
    k = neighbor.shape[2]
    rdist = np.where(neighbor < 0, np.nan, np.arange(k) + 1 / (2 + ids.argsort()[:, None]))
    arrays = {
        "measure": list(lists),
        "sample": ids,
        "label": np.array(labels),
        "gallery_id": ids,
        "gallery_label": np.array(labels),
        "neighbor": neighbor,
        "score": rdist**0.5,
        "separation": rdist,
        "ties": tied,
        "higher_is_closer": [False] * len(lists),
    }
    lazy = map(da.from_array, (neighbor, tied, tied_correct))
    arrays |= assess(*lazy, codes, codes, classes, voters=k, leave_one_out=True)
    attrs = {"parameters": {"k": k, "protocol": "leave-one-out"}} | attrs
    return schema.build(
        "evaluate", arrays | {"copied_rows": 0, "grouped_copies": 0} | (extra or {}), **attrs
    ).compute(scheduler="sync")


def right_on(**right):
    """An evaluation of two interleaved classes in which each measure is right where true."""
    rows = np.arange(len(next(iter(right.values()))))
    lists = {name: (rows + np.where(where, 4, 3)) % len(rows) for name, where in right.items()}
    return lists, rows % 2


def built(kind, variables, **attributes):
    return schema.build(kind, variables, **attributes)


def assessed(*arguments, **options):
    """The figures of an evaluation, from lazy neighbour lists and the codes of the classes."""
    return built("evaluate", assess(*arguments, **options)).compute()


def saved(dataset, path, *, finished=True, **attributes):
    store.write_dataset(dataset, path)
    if finished:
        store.finish(path, **attributes)
    return path


def shown(dataset):
    """What `show` says of a result."""
    with TemporaryDirectory() as folder:
        path = saved(dataset, f"{folder}/r.zarr")
        return json.loads(cli("show", path, "--format", "json", code=0).out)


def small_batches(entries):
    places = ("_selection.evaluation", "_results.summaries.equivalence")
    return hooks.patched({f"{place}.BATCH_ENTRIES": entries for place in places})


def exported_in_chunks(rows):
    return hooks.patched({"_results.export.CHUNK_ROWS": rows})


def maps_of(points):
    return hooks.patched({"_results.overview.POINTS": points})
