import signal

import pytest

pytest.register_assert_rewrite("support")
# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

from support.cli import Proctor  # noqa: E402
from support.model import ScriptedModel  # noqa: E402
from support.suites import write_suite  # noqa: E402


@pytest.fixture
def proctor(tmp_path):
    """The command, run in the test's own folder."""
    return Proctor(tmp_path)


@pytest.fixture
def model(proctor):
    """A scripted model that fixes calc.py, and that `proctor` reaches as openai/<any name>."""
    with ScriptedModel() as served:
        proctor.env |= served.env
        yield served


@pytest.fixture
def suite(tmp_path):
    return write_suite(tmp_path / "suite")
