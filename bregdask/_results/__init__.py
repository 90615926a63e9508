"""What is made of a result: summaries, queries, tables, trends and the report."""
