"""The command line, which turns flags into calls to the Python API, and results into exit codes."""
