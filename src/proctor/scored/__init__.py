"""Scored tasks: long trials whose agent submits work for live scores."""
