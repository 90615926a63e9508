"""Arrays, sparse matrices, data frames and AnnData that the user already holds."""
