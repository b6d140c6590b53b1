"""Suites that lie in a git repository or on the Hugging Face Hub. They become local folders for the readers."""
