"""The search of sparse vectors, through the lists of the vectors that have each feature."""
