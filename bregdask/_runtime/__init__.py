"""The life of a job: its cluster, its lease on the output, its checkpoints and its result."""
