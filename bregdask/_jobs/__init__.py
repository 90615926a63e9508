"""A job from its sources to a finished store, on a cluster, resumable."""
