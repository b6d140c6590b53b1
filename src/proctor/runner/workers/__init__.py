"""Where attempts run: in this process, or in workers that call back to it."""
