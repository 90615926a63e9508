"""Transforms: maps of the features that are fitted on training rows, and applied before a measure.

Nothing here knows of Dask or storage. `_preprocess/fitting.py` brings a fit what it asks for.
"""
