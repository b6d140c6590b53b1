import pytest

from support import containers


@pytest.fixture
def run(proctor):
    """`proctor.run` on the tests' engine."""
    containers.need(proctor)
    return lambda suite, *flags, **options: proctor.run(suite, "--no-precheck", "--retries", 0, *flags, **options)
