"""What is made of neighbours once they are found: votes, statistics, queries, the report."""
