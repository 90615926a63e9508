"""What a computation needs to know of its surroundings."""

from dataclasses import dataclass, field, replace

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
    recall: float = 1  # the share of the true neighbours or pairs that a search must find
    seed: int = 0  # of a search with a lower recall
    suggests_recall: bool = False  # whether the job has that option, for a long search to name
    dry: bool = False  # whether a job is only planned

    @property
    def stored(self) -> bool:
        """Whether the work goes to storage, where a later run may build on it."""
        return self.dry or not isinstance(self.checkpoints, MemoryCheckpoints)

    @property
    def exact(self) -> "Context":
        """For a search that must miss nothing, whatever the recall of the job."""
        strategy = self.strategy if self.recall == 1 else "auto"
        return replace(self, recall=1, strategy=strategy, suggests_recall=False)

    @property
    def lowest_recall(self) -> list[float]:
        """That was measured for any search so far, and the ends of its interval."""
        return self.checkpoints.get("lowest-recall") or [1.0, 1.0, 1.0]

    def note_recall(self, *measured: float) -> None:
        self.checkpoints.put("lowest-recall", min(list(measured), self.lowest_recall))

    def note(self, measure: str, strategy: str) -> None:
        if strategy not in (taken := self.strategies.setdefault(measure, [])):
            taken.append(strategy)
