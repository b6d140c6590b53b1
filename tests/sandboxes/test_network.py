"""A list of allowed hosts, and the record of refused contacts."""

import shlex

import pytest

from proctor.core.network import allows

from support import needs
from support.cli import statuses
from support.suites import write_suite


def fetching(model):
    """A command that posts to the test's own server through the proxy, and fixes the bug if that works."""
    script = f"""
import os, urllib.request
del os.environ["no_proxy"], os.environ["NO_PROXY"]
urllib.request.urlopen("{model.url}/chat/completions", b'{{"model": "m", "messages": []}}')
"""
    return f"python3 -c {shlex.quote(script)} && sed -i s/-/+/ calc.py"


@pytest.mark.parametrize(("network", "allowed"), [("127.0.0.1", True), ("127.0.0.2,a.invalid", False), ("none", False)])
def test_only_listed_hosts_are_reached(proctor, model, suite, network, allowed):
    needs.bubblewrap()
    report = proctor.run(suite, "--agent", "command", "--command", fetching(model), "--network", network)
    assert statuses(report) == ["passed" if allowed else "failed"]
    assert len(model.requests) == allowed
    assert report["trials"][0]["refused_contacts"] == ([] if allowed else [model.url.split("/")[2]])
    assert any("could reach these hosts" in note for note in report["notes"]) == (network != "none")


def test_a_tunnel_is_opened_to_a_host_that_the_task_lists(proctor, model, tmp_path):
    needs.bubblewrap()
    script = f"""
import http.client, os
connection = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].split("/")[2])
connection.set_tunnel("{model.url.split("/")[2]}")
connection.request("POST", "/v1/chat/completions", b'{{"model": "m", "messages": []}}')
assert b"choices" in connection.getresponse().read()
"""
    settings = 'network = ["127.0.0.0/8"]\n[[grade]]\ntype = "command"\nrun = "python3 tunnel.py"\n'
    suite = write_suite(tmp_path / "suite", files={"task.toml": settings, "tests/tunnel.py": script})
    assert statuses(proctor.run(suite, "--agent", "noop", "--no-precheck")) == ["passed"]
    assert len(model.requests) == 1


@pytest.mark.parametrize("network", ["opne", "https://example.org", "example.org:443"])
def test_a_mistyped_network_is_refused(proctor, suite, network):
    result = proctor("run", suite, "--agent", "noop", "--network", network, expect=2)
    assert "with no scheme, port or path" in result.stderr


@pytest.mark.parametrize(
    ("host", "allowed"),
    [("a.example.org", True), ("A.B.example.org.", True), ("example.org", False), ("badexample.org", False)],
)
def test_a_pattern_covers_subdomains_alone(host, allowed):
    assert allows(("*.example.org",), host) == allowed
