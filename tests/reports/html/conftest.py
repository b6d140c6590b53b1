from contextlib import ExitStack

import pytest

from support import needs
from support.browser import Watched, chromium
from support.cli import Proctor


@pytest.fixture(scope="module")
def browser():
    needs.program("chromium")
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens an address. Unless `faulty`, the page must never complain, and it may never ask another place."""
    opened = []

    def open_page(url, faulty=False, **options):
        watched = Watched(browser, **options)
        opened.append((watched, url.partition("#")[0], faulty))
        watched.page.goto(url)
        watched.page.requested = watched.requests
        return watched.page

    yield open_page
    for watched, home, faulty in opened:
        watched.page.close()
        assert faulty or watched.complaints == []
        assert [url for url in watched.requests if not url.startswith((home, "data:"))] == []


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo's command, in a folder with its run as `out`."""
    proctor = Proctor(tmp_path_factory.mktemp("demo"))
    proctor("demo", "--out", "out")
    return proctor


@pytest.fixture
def view(proctor):
    """Starts `proctor view`, and returns its address."""
    with ExitStack() as stack:

        def start(run="out"):
            server = stack.enter_context(proctor.start("view", run))
            stack.callback(server.terminate)
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), server.stderr.read()
            return url

        yield start
