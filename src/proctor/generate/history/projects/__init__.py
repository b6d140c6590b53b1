"""Working out how a project installs its dependencies and runs its tests, with a module for each ecosystem."""
