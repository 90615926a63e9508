"""Model selection: scoring measures and candidates, picking one, and estimating its score."""
