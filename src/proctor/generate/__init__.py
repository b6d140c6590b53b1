"""Making tasks from source code."""
