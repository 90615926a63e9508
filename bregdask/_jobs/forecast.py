"""What a job will need, worked out before it runs."""
