import pytest

from support.skills import Models


@pytest.fixture
def models():
    with Models() as served:
        yield served
