"""Scoring a task while its agent works."""
