"""Planning, scheduling and running trials."""
