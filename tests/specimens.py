"""One small job of each kind. Run this file to archive their stores for a new format version."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from bregdask import _api as commands
from bregdask._runtime.runner import run
from bregdask._store.schema import FORMAT_VERSION

ROWS = [
    f"{n:03},{'NA' if n % 2 else 'é'},g{n % 3},{n % 5 + 1},{n * n % 7 + 1},{n / 4}"
    for n in range(1, 13)
]
TABLE = "\n".join(["id,kind,batch,a,b,c", *ROWS, "013,NA,g0,1,nan,2"]) + "\n"
READING = {
    "sources": ["table.csv"],
    "id": "id",
    "label": "kind",
    "group": "batch",
    "invalid": "skip",
}
JOBS = {
    "features": (commands.IngestJob, {}),
    "normals": (commands.NormalsJob, {"cost": "entropy"}),
    "pairwise": (commands.PairwiseJob, {"measure": "divergence-entropy"}),
    "pairs": (commands.PairwiseJob, {"threshold": 0.97}),
    "knn": (commands.KnnJob, {"k": 2}),
    "evaluate": (commands.EvaluateJob, {"measures": ["angle-tv", "mahalanobis"], "k": 3}),
    "diagnose": (commands.DiagnoseJob, {}),
}


def make(kind, out, **changes):
    """In the current folder."""
    Path("table.csv").write_text(TABLE, encoding="utf-8")
    model, settings = JOBS[kind]
    return run(model(out=out, **READING | settings | changes))


if __name__ == "__main__":
    archive = Path(__file__).resolve().parent / "store" / f"format-{FORMAT_VERSION}"
    if archive.with_suffix(".zip").exists():
        raise SystemExit("This format has its archive, which must never change.")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for kind in JOBS:
            make(kind, f"{kind}.zarr")
        shutil.make_archive(str(archive), "zip")
