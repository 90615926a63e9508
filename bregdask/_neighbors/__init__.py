"""The index that finds neighbours and close pairs, and the strategies by which it does."""
