"""Finding broken and cheatable tasks, with no model."""
