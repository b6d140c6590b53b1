"""Flags in, calls to the Python API, exit code out."""
