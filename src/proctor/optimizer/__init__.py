"""Improving a text that a variant uses, and testing the gain on tasks that the search never saw."""
