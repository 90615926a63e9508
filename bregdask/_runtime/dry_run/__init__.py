"""What a job would do and cost, from a sample of its rows."""
