"""What a test needs from the machine. A user's run skips without it, and CI fails."""

import os
import shutil
from pathlib import Path

import pytest

from proctor.graders import prettier
from proctor.sandboxes.bubblewrap import Bubblewrap


def unless(problem):
    if problem:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(problem)


def program(name):
    unless(None if shutil.which(name) else f"{name} is not installed")
    return shutil.which(name)


def bubblewrap():
    unless(Bubblewrap.unavailable_reason())


def pinned_prettier():
    unless(None if prettier.find() else "Prettier is not installed: run `proctor install prettier`")


def sample(name):
    """Public data that is not part of the project, so its absence is a skip in CI too."""
    folder = os.environ.get("PROCTOR_SAMPLES")
    if not folder:
        pytest.skip("PROCTOR_SAMPLES is not set")
    return Path(folder).resolve() / name
