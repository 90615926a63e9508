"""Feature sets in, a result dataset out: one module for each kind of result."""
