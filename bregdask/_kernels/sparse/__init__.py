"""The search of sparse vectors, through the lists of the vectors that have each feature."""

from bregdask._kernels.unusual import unusual_pair as sparse_pair  # noqa: F401
