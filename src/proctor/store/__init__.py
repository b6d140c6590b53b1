"""The run directory, which is the only state."""
