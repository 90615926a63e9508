"""One module for each computing command: its options, computation, stored kind and summary.

The command line, the flows and the jobs file are all made from `COMMANDS`. `bregdask --help`
imports every module here, so they import NumPy, Dask and the kernels only inside their methods.
"""

from bregdask._api.command import Command
from bregdask._api.diagnose import DiagnoseJob
from bregdask._api.duplicates import DuplicatesJob
from bregdask._api.evaluate import EvaluateJob
from bregdask._api.ingest import IngestJob
from bregdask._api.knn import KnnJob
from bregdask._api.normals import NormalsJob
from bregdask._api.pairwise import PairwiseJob
from bregdask._api.predict import PredictJob
from bregdask._api.textures import TexturesJob
from bregdask._api.tune import TuneJob
from bregdask._api.update import UpdateJob

_ALL: list[type[Command]] = [
    IngestJob,
    TexturesJob,
    NormalsJob,
    PairwiseJob,
    KnnJob,
    DuplicatesJob,
    EvaluateJob,
    TuneJob,
    PredictJob,
    UpdateJob,
    DiagnoseJob,
]
COMMANDS = {command.name: command for command in _ALL}
