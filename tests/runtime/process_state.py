"""Import bregdask and call it, in an empty folder. Prints the process's state before and after."""

import csv
import json
import locale
import logging
import os
import random
import signal
import sys
import warnings
from importlib import import_module
from pathlib import Path

import dask
import matplotlib
import numba
import numpy as np
import pandas as pd
import pyarrow
import threadpoolctl
import xarray as xr
import zarr
from PIL import Image, ImageFile

# What a library does to the process as it loads is its own affair.
for name in sys.argv[1:]:
    import_module(name)
import sklearn  # noqa: E402

MODULES = {name: module for name, module in sys.modules.items() if name != "__main__"}
LOGGERS = [logging.root, *map(logging.getLogger, list(logging.root.manager.loggerDict))]


def functions():
    """Those of every library, and the methods of its classes."""
    found = {}
    for place, module in MODULES.items():
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if issubclass(type(value), type):
                methods = {key: each for key, each in vars(value).items() if callable(each)}
                found |= {f"{place}.{name}.{key}": each for key, each in methods.items()}
            elif callable(value):
                found[f"{place}.{name}"] = value
    return found


def settings():
    found = {
        "csv.field_size_limit": csv.field_size_limit(),
        "dask.config": dask.config.config,
        "dask callbacks": dask.callbacks.Callback.active,
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "locale": locale.setlocale(locale.LC_ALL),
        "logging": [(one.level, one.handlers, one.filters, one.propagate) for one in LOGGERS],
        "matplotlib": dict.items(matplotlib.rcParams),  # A look-up would choose a backend.
        "numba": {name: value for name, value in vars(numba.config).items() if name.isupper()},
        "numpy": (np.geterr(), np.get_printoptions()),
        "PIL": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
        "pyarrow": (pyarrow.cpu_count(), pyarrow.io_thread_count()),
        "random": (hash(random.getstate()), np.random.get_state()[2]),  # noqa: NPY002
        "scikit-learn": sklearn.get_config(),
        "signals": list(map(signal.getsignal, signal.Signals)),
        "sys": (sys.path, sys.stdout, sys.stderr, sys.getrecursionlimit(), sys.getswitchinterval()),
        "threads": sorted(
            (one["filepath"], one["num_threads"]) for one in threadpoolctl.threadpool_info()
        ),
        "warnings": sorted(map(repr, warnings.filters)),
        "xarray": dict(xr.get_options()),
        "zarr": zarr.config.config,
    }
    return {name: repr(value) for name, value in found.items()}


def use_bregdask():
    import bregdask as bd
    import bregdask_flows  # noqa: F401
    from bregdask.sklearn import KNeighborsClassifier

    rng = np.random.default_rng(0)
    x, y = rng.random((90, 4)), np.arange(90) % 3
    pd.DataFrame(x).add_prefix("x").assign(kind=y).to_csv("rows.csv", index=False)
    rows = bd.read_features("rows.csv", label="kind")
    bd.pairwise(rows).load()
    bd.close_pairs(rows, 0.99)
    bd.nearest_neighbors(rows, out="knn.zarr")
    bd.export("knn.zarr", "knn.parquet")
    bd.diagnose(rows)
    bd.duplicates(rows)
    bd.report(bd.evaluate(rows, ["cosine", "euclidean"]), "report.html")
    bd.predict(bd.tune(rows, measures="euclidean", transforms="within-class"), rows)
    KNeighborsClassifier(n_jobs=1).fit(x, y).predict(x)
    for number in range(2):
        Path(f"images/{number}").mkdir(parents=True)
        Image.fromarray(rng.integers(256, size=(32, 32), dtype="u1")).save(f"images/{number}/a.png")
    bd.textures("images", levels=1).load()


xr.decode_cf(xr.Dataset())  # xarray adds a filter for a warning of its own whenever it decodes.
settings()  # The first look may itself load something.
before, originals = settings(), functions()
use_bregdask()
after, now = settings(), functions()
before["patched"] = []
after["patched"] = [name for name, function in originals.items() if now.get(name) is not function]
print(json.dumps([before, after]))
