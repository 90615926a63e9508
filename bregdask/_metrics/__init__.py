"""Costs, and how each measure maps rows to vectors. No Dask, no I/O."""
