import pytest

from support.tools import Bench


@pytest.fixture
def bench(tmp_path):
    """Makes a workspace from its files, or from the text of its one file, `f`."""

    def make(files, **settings):
        return Bench(tmp_path / "workspace", files if isinstance(files, dict) else {"f": files}, **settings)

    return make
