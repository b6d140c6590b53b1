import os

import pytest


@pytest.fixture(autouse=True)
def _no_event(monkeypatch):
    """These tests may themselves run on GitHub."""
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        monkeypatch.delenv(name)
