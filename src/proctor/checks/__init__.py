"""Finding tasks that are broken or open to cheats, without calling a model."""
