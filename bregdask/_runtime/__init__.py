"""The life of a job: its cluster, its claim on the output, its checkpoints and its result."""
