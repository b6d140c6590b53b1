"""One module for each command, which it offers as `command`.

`proctor --help` imports them all, so each imports what is slow inside its function.
"""
