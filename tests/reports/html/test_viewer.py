"""`proctor view`, as a process."""

import http.client
import threading
from urllib.parse import urlsplit

from playwright.sync_api import expect

from support.cli import wait_until
from support.model import FIX, in_turn


def get(url, path, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_it_follows_a_run_and_loads_trials_on_demand(proctor, model, suite, view, visit):
    gates, turns = [threading.Event(), threading.Event()], in_turn(FIX)

    def script(request):
        gates[len(model.requests) - 1].wait(300)
        return turns(request)

    model.script = script
    with proctor.start("run", suite, "--model", "openai/m", "--out", "out") as run:
        try:
            wait_until(lambda: model.requests)
            page = visit(view())
            expect(page.locator(".verdict")).to_contain_text("1 trial still pending")
            assert not any("trial-" in url for url in page.requested)
            page.locator(".grid .mark.pending").click()
            expect(page.locator(".turn")).to_contain_text("still open")
            page.get_by_text("System prompt").click()
            gates[0].set()
            expect(page.locator(".result")).to_contain_text("Edited calc.py")
            expect(page.locator("article h2")).to_contain_text("pending")
        finally:
            for gate in gates:
                gate.set()
        assert run.wait() == 0
    expect(page.locator("article h2")).to_contain_text("passed")
    expect(page.locator(".message details")).to_have_attribute("open", "")
    page.click("#tab-overview")
    expect(page.locator(".lead")).to_have_text(proctor.report()["verdict"])


def test_it_shows_a_regrade_and_says_when_it_has_no_data(proctor, suite, view, visit):
    proctor.run(suite, "--agent", "oracle")
    page = visit(view(), faulty=True)
    expect(page.locator(".grid .passed")).to_be_visible()
    (suite / "task-0/expected/calc.py").write_text("other = 1\n")
    proctor("regrade", "out")
    expect(page.locator(".grid .failed")).to_be_visible()
    next(proctor.folder.glob("out/trials/*/*/0/record.json")).write_text("{")
    expect(page.get_by_role("note").first).to_contain_text("record.json: is damaged")
    expect(page.locator(".live")).to_have_count(0)


def test_it_serves_only_the_runs_data_and_only_under_its_own_name(proctor, suite, view):
    proctor.run(suite, "--agent", "oracle")
    (proctor.folder / "private.txt").write_text("not for the page")
    attempt = next(proctor.folder.glob("out/trials/*/*/0/attempt-1"))
    (attempt / "stdout.log").symlink_to(proctor.folder / "private.txt")
    (attempt / "stderr.log").write_text("its own log")
    url = view()
    status, trial = get(url, "/trial-0")
    assert status == 200 and "its own log" in trial and "not for the page" not in trial
    for path in ("/manifest.json", "/../private.txt", "/trials/", "/trial-1", "/trial--1"):
        assert get(url, path)[0] == 404
    for host, expected in (("localhost:9", 200), ("example.test", 403), ("127.0.0.1.example.test", 403), ("", 403)):
        assert [get(url, path, Host=host)[0] for path in ("/", "/summary")] == [expected] * 2
    assert "Choose another --port" in proctor("view", "out", "--port", urlsplit(url).port, expect=2).stderr


def test_a_folder_that_is_no_run_is_refused(proctor):
    assert "is not a run" in proctor("view", "home", expect=2).stderr
