"""Running attempts on a Ray cluster."""
