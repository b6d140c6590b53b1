import os
from contextlib import ExitStack

import pytest

from support import needs, pages
from support.browser import BROWSERS, Watched


def pytest_generate_tests(metafunc):
    if "browser" in metafunc.fixturenames:
        in_both = os.environ.get("PROCTOR_ALL_BROWSERS") or metafunc.definition.get_closest_marker("firefox")
        metafunc.parametrize("browser", list(BROWSERS) if in_both else ["chromium"], indirect=True, scope="module")


# Not for the whole session, since Playwright holds this thread's event loop, which other tests need.
@pytest.fixture(scope="module")
def browser(request):
    needs.program(request.param)
    with BROWSERS[request.param]() as started:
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


@pytest.fixture(scope="session")
def comparison(tmp_path_factory):
    return pages.comparison(tmp_path_factory.mktemp("comparison"))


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
