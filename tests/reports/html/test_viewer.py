"""`proctor view`, as a process."""

import http.client
import re
import shlex
import signal
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from proctor.store.directory import RunDirectory

from support.cli import wait_until
from support.clis import OWN_PRICE
from support.model import FIX, in_turn
from support.suites import TASK, write_files

pytestmark = pytest.mark.xdist_group("viewer")

PRICED = ("--model", "openai/m", *OWN_PRICE)


def get(url, path, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


@pytest.mark.firefox
def test_it_follows_a_run_and_loads_trials_on_demand(proctor, model, suite, view, visit):
    gates, turns = [threading.Event(), threading.Event()], in_turn(FIX)

    def script(request):
        gates[len(model.requests) - 1].wait(300)
        return turns(request)

    model.script = script
    with proctor.start("run", suite, *PRICED, "--out", "out") as run:
        try:
            wait_until(lambda: model.requests)
            page = visit(view())
            expect(page.locator(".verdict")).to_contain_text("1 trial without a verdict yet")
            expect(page.locator("#progress")).to_have_text("running")
            assert not any("trial-" in url for url in page.requested)
            page.locator(".grid .mark.running").click()
            expect(page.locator(".turn")).to_contain_text("Waiting for the model")
            page.get_by_text("System prompt").click()
            gates[0].set()
            expect(page.locator(".result")).to_contain_text("Edited calc.py")
            expect(page.locator("article h2")).to_contain_text("running")
            expect(page.locator(".spent")).to_have_text(re.compile(r"\$0\.\d*[1-9]\d* spent so far"))
            expect(page.locator(".note")).to_have_count(0)
        finally:
            for gate in gates:
                gate.set()
        assert run.wait() == 0
    expect(page.locator("article h2")).to_contain_text("passed")
    expect(page.locator(".message details")).to_have_attribute("open", "")
    expect(page.locator("#progress")).to_have_text("finished")
    page.click("#tab-overview")
    expect(page.locator(".lead")).to_have_text(proctor.report()["verdict"])


def test_a_file_written_during_a_run_says_so_and_marks_the_running_trial(proctor, model, suite, visit):
    gate, turns = threading.Event(), in_turn(FIX)
    model.script = lambda request: gate.wait(300) and turns(request)
    with proctor.start("run", suite, *PRICED, "--repeats", 2, "--jobs", 1, "--out", "out"):
        try:
            wait_until(lambda: model.requests)
            proctor("report", "out", "--html", "page.html", expect=None)
        finally:
            gate.set()
    page = visit((proctor.folder / "page.html").as_uri())
    expect(page.locator(".masthead .badge")).to_have_text(["▸ 1 running", "· 1 pending"])
    expect(page.get_by_role("note")).to_have_text([re.compile("written while the run was going on")])
    page.locator(".grid .mark.running").click()
    expect(page.locator(".turn")).to_contain_text("Waiting for the model")


def test_a_killed_run_is_stopped_and_its_trials_run_again_only_when_resume_reaches_them(
    proctor, model, suite, view, visit
):
    gate, turns = threading.Event(), in_turn(FIX)
    model.script = lambda request: gate.wait(300) and turns(request)
    try:
        with proctor.start("run", suite, *PRICED, "--repeats", 3, "--jobs", 2, "--out", "my run") as run:
            try:
                wait_until(lambda: len(model.requests) == 2)
                page = visit(f"{view('my run')}#view=trials&status=running")
                expect(page.locator(".open")).to_have_count(2)
            finally:
                run.kill()
        expect(page.locator("#progress")).to_have_text("stopped")
        expect(page.locator(".open")).to_have_count(0)
        expect(page.get_by_text("usage of 2 trials is unknown")).to_be_visible()
        program, *command = shlex.split(page.inner_text("#resume"))
        assert [program, *command] == ["proctor", "resume", str(proctor.folder / "my run")]
        with proctor.start(*command, "--jobs", 1) as run:
            try:
                wait_until(lambda: len(model.requests) == 3)
                expect(page.locator(".masthead .badge")).to_have_text(["▸ 1 running", "· 2 pending"])
            finally:
                run.send_signal(signal.SIGINT)
        expect(page.locator("#progress")).to_have_text("stopped")
    finally:
        gate.set()


def test_it_notices_added_trials_and_says_when_a_selection_holds_them_back(proctor, suite, view, visit):
    proctor.run(suite, "--agent", "oracle")
    page = visit(view())
    page.locator(".grid .mark").click()
    page.locator(".task").select_text()
    write_files(suite / "a-new-task", TASK | {"prompt.md": "The new prompt."})
    proctor("extend", "out", "--repeats", 2)
    expect(page.locator("#paused")).to_have_text("Updates are paused while text is selected.")
    assert page.evaluate("getSelection().toString()").strip() == "task-0"
    # The blank after the prompt's first word.
    page.locator("article .prose").evaluate("e => getSelection().setBaseAndExtent(e.firstChild, 3, e.firstChild, 4)")
    expect(page.locator(".masthead .badge")).to_have_text("✓ 4 passed")
    expect(page.locator("#paused")).to_have_count(0)
    expect(page.locator("article .prose")).to_have_text("Fix add in calc.py.")
    page.click("#previous")
    expect(page.locator("article .prose")).to_have_text("The new prompt.")


def test_only_an_open_menu_holds_updates_back(proctor, suite, view, browser, visit):
    proctor.run(suite, "--agent", "oracle")
    page = visit(view())
    page.click("#choose-show")
    proctor("extend", "out", "--repeats", 2)
    expect(page.locator("#paused")).to_have_text("Updates are paused while a menu is open.")
    # Enter closes the menu, which keeps the focus and the pointer. Playwright's keys do not reach Firefox's menus.
    page.keyboard.press("Escape" if browser.browser_type.name == "firefox" else "Enter")
    expect(page.locator(".grid .mark.passed")).to_have_count(2)
    expect(page.locator("#paused")).to_have_count(0)


SESSION = """
import asyncio, sys, proctor

async def main():
    (task,) = proctor.load_suite("suite").tasks
    async with proctor.Session(out="out") as session:
        for line in sys.stdin:
            print((await session.trial(task, agent=line.strip())).status, flush=True)

asyncio.run(main())
"""


def test_it_notices_the_trials_of_an_open_session(proctor, suite, view, visit):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", SESSION], cwd=proctor.folder, env=proctor.env, **pipes) as session:
        session.stdin.write("oracle\n")
        assert session.stdout.readline() == "passed\n"
        page = visit(view())
        expect(page.locator("#progress")).to_have_text("running")
        session.stdin.write("noop\n")
        expect(page.locator(".grid .mark")).to_have_text(["✓", "✕"])


def test_it_shows_a_regrade_and_says_when_it_has_no_data(proctor, suite, view, visit):
    proctor.run(suite, "--agent", "oracle")
    page = visit(view(), faulty=True)
    expect(page.locator(".grid .passed")).to_be_visible()
    (suite / "task-0/expected/calc.py").write_text("other = 1\n")
    proctor("regrade", "out")
    expect(page.locator(".grid .failed")).to_be_visible()
    next(proctor.folder.glob("out/trials/*/*/0/record.json")).write_text("{")
    expect(page.get_by_role("note").first).to_contain_text("record.json: is damaged")
    expect(page.locator("#progress")).to_have_text("out of date")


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


def test_asking_whether_a_run_is_going_on_never_turns_a_command_away(tmp_path):
    directory, over = RunDirectory(tmp_path), threading.Event()

    def keep_asking():
        while not over.wait(0):
            directory.is_locked()

    threading.Thread(target=keep_asking).start()
    try:
        for _ in range(50):
            with directory.locked():
                assert directory.is_locked()
    finally:
        over.set()
    assert not directory.is_locked()


def test_a_folder_that_is_no_run_is_refused(proctor):
    assert "is not a run" in proctor("view", "home", expect=2).stderr
