"""The search for a recall below 1: an inverted file, of which each query probes a few cells."""
