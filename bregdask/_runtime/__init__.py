"""The life of a job: its cluster, its claim on the output, its checkpoints and its result."""

from bregdask._runtime.runner import Outcome, check, run, unchanged

__all__ = ["Outcome", "check", "run", "unchanged"]
