"""How a caller follows a computation. Messages for the user go to the `bregdask` logger."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Monitor:
    """Runs stages and hears of their progress. This one stays silent.

    The command line's draws a progress bar, and a flow's makes each stage a Prefect task.
    """

    def stage(self, name: str, work: Callable[[], T]) -> T:
        """Run one named stage. Stages do not nest."""
        return work()

    def progress(self, done: float, total: float) -> None:
        """The current stage has done `done` of `total`, in units proportional to time."""

    def took_over(self, flow_run_id: str) -> None:
        """That run of the same recurring job died, and this one has taken its place."""
