"""Sparse matrices: AnnData, LIBSVM, Matrix Market, sparse ARFF and SciPy's files."""
