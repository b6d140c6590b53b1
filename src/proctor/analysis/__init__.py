"""Figures worked out from records. Nothing here reads or writes a file."""
