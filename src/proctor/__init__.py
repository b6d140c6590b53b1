"""Run coding agents on task suites, grade their work, and say which set-up is better."""

from typing import TYPE_CHECKING

from proctor.core.version import VERSION

if TYPE_CHECKING:
    from proctor.api import *  # noqa: F403
else:
    from proctor.api import __all__, __dir__, __getattr__  # noqa: F401

__version__ = VERSION
