"""The block plan, the Dask graph of each round, and what is kept between rounds."""
