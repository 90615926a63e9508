"""Sources in, Zarr stores out."""
