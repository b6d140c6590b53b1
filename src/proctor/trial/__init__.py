"""One trial, from its spec to its record. Start reading at `record.py`."""
