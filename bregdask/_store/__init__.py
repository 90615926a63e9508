"""Zarr stores: their variables, how they are written and checked, and their migrations."""
