"""Trials on a Ray cluster. Only `executors` imports this, and only for a run that asks for it."""
