"""Choosing a classifier by its leave-one-out votes, saying how well it will do, and using it."""
