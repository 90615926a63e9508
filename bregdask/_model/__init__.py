"""A fitted model: its members, their heads, its target, and its predictions."""
