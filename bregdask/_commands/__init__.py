"""One module for each computing command: its options, computation, stored kind and summary.

The command line, the flows and the jobs file are all made from `COMMANDS`. `bregdask --help`
imports every module here, so they import NumPy, Dask and the kernels only inside their methods.
"""

from bregdask._commands.command import Command
from bregdask._commands.diagnose import DiagnoseJob
from bregdask._commands.duplicates import DuplicatesJob
from bregdask._commands.evaluate import EvaluateJob
from bregdask._commands.ingest import IngestJob
from bregdask._commands.knn import KnnJob
from bregdask._commands.normals import NormalsJob
from bregdask._commands.pairwise import PairwiseJob
from bregdask._commands.predict import PredictJob
from bregdask._commands.textures import TexturesJob
from bregdask._commands.tune import TuneJob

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
    DiagnoseJob,
]
COMMANDS = {command.name: command for command in _ALL}
