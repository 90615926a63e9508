"""The approximate search's arithmetic. It is in integers, so every CPU gets the same answer."""
