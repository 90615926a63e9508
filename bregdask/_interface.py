"""What `bregdask_flows` uses of the library besides its public names. It loads nothing heavy."""

# ruff: noqa: F401
from typing import TYPE_CHECKING, Any

from bregdask._analysis.wording import as_text, printable
from bregdask._commands import COMMANDS, Command
from bregdask._commands.results import as_record, summarise
from bregdask._errors import BelowTargetError, Error, OverlapError, for_command_line, suggest
from bregdask._io.tables import as_csv
from bregdask._monitor import Monitor
from bregdask._options import Options, Planning, Reading, Running, refuse_unknown
from bregdask._reproduce import Experiment
from bregdask._runtime.job import Outcome

if TYPE_CHECKING:
    from bregdask._analysis.summary import Summary


def summarise_trend(frame: Any) -> "Summary":
    from bregdask._analysis.trend.summary import of_trend

    return of_trend(frame)
