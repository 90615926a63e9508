"""Small jobs of each kind. Run this file to archive their stores for a format that is released."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from command_line import cli

import bregdask as bd

ARCHIVES = Path(__file__).resolve().parent / "store"
_TABLE = "table.csv --id id --label kind --group batch --invalid skip"
_ROLES = "--id id --label kind --keep note"
_NUMBERS = f"{_ROLES} --drop batch --drop soil --drop gappy"
MODELS = {
    "none": f"train.csv {_NUMBERS} --transform none --measure angle-filtered-variation --taps 1,-1 "
    "--vote softmax -k 5 --temperature 0.2",
    "standard": f"train.csv {_NUMBERS} --transform standard --measure euclidean --vote linear -k 7 "
    "--scale 0.5",
    "range": f"train.csv {_NUMBERS} --transform range --measure manhattan --vote distance -k 3 "
    "--test new.csv",
    "rank": f"train.csv {_NUMBERS} --transform rank --measure euclidean --vote uniform -k 5 "
    "--score balanced-accuracy",
    "relevance": f"train.csv {_ROLES} --group batch --drop soil --drop gappy --transform relevance "
    "--measure cosine -k 3,9",
    "within-class": f"train.csv {_NUMBERS} --transform within-class --measure mahalanobis "
    "--vote linear -k 9",
    "categories": f"train.csv {_ROLES} --drop batch --categorical soil --missing median",
    "sparse": "train.svm --measure cosine",
}
# Two more models were made in Python: one with cells, and one by `save`.
NEW_ROWS = dict.fromkeys(MODELS, "new.csv")
NEW_ROWS |= {"sparse": "new.svm", "cells": "plane-new.csv", "saved": "unlabelled.csv"}
JOBS = {
    "features": f"ingest {_TABLE}",
    "normals": f"normals {_TABLE} --cost entropy",
    "pairwise": f"pairwise {_TABLE} --measure divergence-entropy",
    "pairs": f"pairwise {_TABLE} --threshold 0.97",
    "knn": f"knn {_TABLE} -k 2",
    "evaluate": f"evaluate {_TABLE} --measure angle-tv,mahalanobis -k 3",
    "diagnose": f"diagnose {_TABLE}",
    "duplicates": f"duplicates repeats.csv {_NUMBERS} --measure euclidean --threshold 0.5 "
    "--transform standard",
    "duplicates-against": f"duplicates repeats.csv {_NUMBERS} --against train.csv",
    "evaluate-transformed": f"evaluate repeats.csv {_NUMBERS} --measure cosine --vote linear -k 3 "
    "--transform within-class",
}
JOBS |= {f"model-{name}": f"tune {words}" for name, words in MODELS.items()}
JOBS |= {f"predictions-{n}": f"predict model-{n}.zarr {rows}" for n, rows in NEW_ROWS.items()}


def unpack(version, folder):
    """That format's stores, and the files that they were made from."""
    for archive in ARCHIVES.glob(f"format-{version}*.zip"):
        shutil.unpack_archive(archive, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        unpack(1, folder)
        for name in ("cells", "saved"):
            model = bd.open_result(f"model-{name}.zarr").compute()
            bd.save(model, f"model-{name}.zarr", overwrite=True)
        for name, words in JOBS.items():
            assert not cli(f"{words} --out {name}.zarr --overwrite --no-prefect").code
        archive = ARCHIVES / f"format-{model.format_version}"
        if archive.with_suffix(".zip").exists():
            raise SystemExit("This format has its archive, which must never change.")
        shutil.make_archive(str(archive), "zip")
