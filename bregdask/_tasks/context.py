"""What a computation needs to know of its surroundings."""

from dataclasses import dataclass, field

from bregdask._monitor import Monitor
from bregdask._tasks.checkpoints import Checkpoints, MemoryCheckpoints
from bregdask._tasks.digests import Digests


@dataclass(frozen=True)
class Context:
    """Tasks run on the current Dask client if there is one, and on threads otherwise."""

    checkpoints: Checkpoints = field(default_factory=MemoryCheckpoints)
    monitor: Monitor = field(default_factory=Monitor)
    block_rows: int | None = None
    digests: Digests = field(default_factory=Digests)
    strategy: str = "auto"  # or the one that every search must take
    strategies: dict[str, list[str]] = field(default_factory=dict)  # by measure, those taken so far
    dry: bool = False  # whether a job is only planned

    @property
    def stored(self) -> bool:
        """Whether the work goes to storage, where a later run may build on it."""
        return self.dry or not isinstance(self.checkpoints, MemoryCheckpoints)

    def note(self, measure: str, strategy: str) -> None:
        if strategy not in (taken := self.strategies.setdefault(measure, [])):
            taken.append(strategy)
