"""Dask tasks over chunks of rows, the checkpoints between graphs, and where they run."""
