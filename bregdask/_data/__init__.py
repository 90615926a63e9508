"""From files and from arrays in memory to feature sets."""
