"""Real browsers that reach no other host, and pages that record their errors and requests."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

# Only a failing test waits this long, and a loaded machine needs more than the default.
expect.set_options(timeout=60_000)

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


@contextmanager
def chromium():
    flags = [f"--disable-{feature}" for feature in _QUIET]
    # No name resolves, so that neither the browser nor a faulty page can reach another host.
    flags += ["--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextmanager
def firefox():
    """Debian's Firefox, over WebDriver BiDi. Its pages cannot choose a colour scheme, so all of them are dark."""
    preferences = {
        "network.dns.disabled": True,
        "network.trr.mode": 5,
        "network.proxy.type": 0,
        "network.captive-portal-service.enabled": False,
        "layout.css.prefers-color-scheme.content-override": 0,
    }
    with sync_playwright() as playwright:
        program = shutil.which("firefox-esr")
        yield playwright.firefox.launch(channel="moz-firefox", executable_path=program, firefox_user_prefs=preferences)


BROWSERS = {"chromium": chromium, "firefox-esr": firefox}


class Watched:
    """A page, with what it has asked for and complained of."""

    def __init__(self, browser, **options):
        self.page = browser.new_page(**options)
        self.requests, self.complaints = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("pageerror", lambda error: self.complaints.append(str(error)))
