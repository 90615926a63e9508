"""Each kind of result as sentences and small tables, for the terminal and the report alike."""
