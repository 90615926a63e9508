"""The strategies that screen every pair of rows, on Dask."""
