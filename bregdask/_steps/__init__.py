"""The steps that commands compute with. Each command starts with `prepare`."""
