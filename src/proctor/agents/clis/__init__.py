"""The coding agents that are programs of their own, one module each."""
