"""Questions that a stored result can answer without its features."""
