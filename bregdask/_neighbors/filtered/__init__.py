"""The strategy that cuts a search with `--same` or `--time` into parts."""
