"""Fetching suites from a git repository or the Hugging Face Hub into local folders, which the readers then read."""
