"""A search that skips most pairs, by cutting a block into cells of nearby vectors."""
