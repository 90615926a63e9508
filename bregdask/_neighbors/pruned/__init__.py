"""The strategy that sorts rows into cells and prunes most pairs, on Dask."""
