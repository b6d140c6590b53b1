"""Dependencies that a task's `prepare` installs once, and that sandboxes then share."""
