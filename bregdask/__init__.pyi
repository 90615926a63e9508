# The public names. Type checkers read this file, and so does `__init__.py`.

from ._api.diagnose import diagnose as diagnose
from ._api.duplicates import duplicates as duplicates
from ._api.evaluate import evaluate as evaluate
from ._api.knn import nearest_neighbors as nearest_neighbors
from ._api.normals import normals as normals
from ._api.pairwise import close_pairs as close_pairs
from ._api.pairwise import pairwise as pairwise
from ._api.predict import predict as predict
from ._api.results import export as export
from ._api.results import neighbors as neighbors
from ._api.results import report as report
from ._api.results import save as save
from ._api.textures import textures as textures
from ._api.tune import tune as tune
from ._api.update import update as update
from ._data.features import as_features as as_features
from ._data.features import read_features as read_features
from ._errors import InputError as InputError
from ._errors import TransientError as TransientError
from ._metrics.costs import Cost as Cost
from ._metrics.costs import check_gradient as check_gradient
from ._results.queries.changes import compare as compare
from ._results.queries.history import runs as runs
from ._results.queries.mistakes import errors as errors
from ._results.trend import trend as trend
from ._store.store import open_result as open_result

__version__: str
