"""Flows, schedules and the Prefect server. Reading a jobs file does not load Prefect."""
