"""What `bregdask_flows` uses of the library besides its public names. It loads nothing heavy."""

# ruff: noqa: F401
from typing import TYPE_CHECKING, Any

from bregdask._api import COMMANDS, Command
from bregdask._api.results import as_record, summarise
from bregdask._errors import BadFileError, Error, OverlapError, for_command_line, suggest
from bregdask._monitor import Monitor, collected_warnings
from bregdask._options import Options, Planning, Reading, Running, refuse_unknown
from bregdask._papers import Experiment
from bregdask._results.tables import as_csv
from bregdask._results.wording import EXPLAINED, as_text, printable
from bregdask._runtime.job import Outcome
from bregdask._runtime.progress import ProgressBar

if TYPE_CHECKING:
    from bregdask._results.summaries.summary import Summary


def summarise_trend(frame: Any) -> "Summary":
    from bregdask._results.trend.summary import of_trend

    return of_trend(frame)
