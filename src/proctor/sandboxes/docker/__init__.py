"""Containers, on Docker or on Podman."""
