"""The Prefect flows of bregdask, and the command line that starts them."""
