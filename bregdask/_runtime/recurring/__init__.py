"""Jobs that run again and again, and keep their results by date."""
