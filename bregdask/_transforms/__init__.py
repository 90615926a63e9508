"""Transforms of the features, which are fitted on the gallery and applied before a measure."""
