"""A search that prunes most pairs, by cutting a block into cells of nearby vectors."""
