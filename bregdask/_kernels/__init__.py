"""Two blocks of vectors in, their closest pairs out. Numba and BLAS; no Dask, no I/O."""
