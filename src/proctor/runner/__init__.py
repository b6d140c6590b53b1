"""Starting, resuming and regrading runs, and scheduling their trials."""
