"""Settings on disk. Call load once, at start-up."""

import json

DEFAULTS = {"workers": 4, "max_load": 0.8}


def load(path):
    with open(path) as file:
        return DEFAULTS | json.load(file)


def reload(current, path):
    current.clear()
    current.update(load(path))
