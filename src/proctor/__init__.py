"""Run coding agents on task suites, grade their work, and say which set-up is better."""

from importlib import import_module
from typing import TYPE_CHECKING

from proctor.core.version import VERSION

if TYPE_CHECKING:
    from proctor.api import *  # noqa: F403

__version__ = VERSION


def __getattr__(name: str) -> object:
    # The API is loaded on first use, so that `proctor --help` stays quick.
    if name.startswith("_") or name == "api":
        raise AttributeError(name)
    api = import_module("proctor.api")
    if name not in api.__all__:
        raise AttributeError(f"module 'proctor' has no attribute {name!r}")
    return getattr(api, name)
