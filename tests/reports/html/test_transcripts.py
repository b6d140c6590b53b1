"""What a trial's page shows, whatever its agent and task have said."""

import sys

import pytest
from playwright.sync_api import expect

from support import clis, needs
from support.canned import canned, said
from support.model import FIX, Fail, Say, call, in_turn
from support.suites import TASK, write_files

pytestmark = pytest.mark.xdist_group("transcripts")

MARKUP = """</script><!--<script><img src="picture.png" onerror="document.title='ran'"><b id="bold">&amp; 'é"</b>"""


def written(proctor):
    proctor("report", "out", "--html", "pages/my report.html")
    return (proctor.folder / "pages/my report.html").as_uri()


def test_markup_stays_text_everywhere(proctor, model, visit):
    task = "<i id=bold>é & 100%#1"
    suite = write_files(proctor.folder / "<u id=bold>" / task, TASK | {"prompt.md": MARKUP}).parent
    writes = call("write", path="<b id=bold>.txt", content=MARKUP + "\r\n")
    model.script = in_turn(Say(MARKUP, [(MARKUP, MARKUP)]), writes, Say("\x1b[31m\u202eright"))
    proctor.run(suite, "--model", "openai/<s>")
    page = visit(written(proctor))
    expect(page.locator("h1")).to_have_text("<u id=bold>")
    page.locator(".grid .mark").click()
    expect(page.locator(".task")).to_have_text(task)
    expect(page.locator(".message .prose").last).to_contain_text(MARKUP)
    expect(page.locator(".turn .prose")).to_have_text([MARKUP, r"\x1b[31m\u202eright"])
    expect(page.locator(".tool code")).to_have_text([MARKUP, "write"])
    checks = ["✕ failed", "<b id=bold>.txt", "stray", "✕ failed", "calc.py", "mismatch"]
    expect(page.locator(".grade td")).to_have_text(checks)
    expect(page.locator(".diff .added").last).to_have_text(f"+{MARKUP}\\r")
    assert page.locator("#bold, img, s").count() == 0
    page.click("#tab-tables")
    page.get_by_role("link", name="Failed trials").click()
    expect(page.locator("pre").first).to_contain_text(MARKUP)
    assert page.locator("#bold, img, s").count() == 0
    assert page.title() == "<u id=bold> - Proctor"


def test_a_damaged_journal_shows_in_place_of_its_transcript(proctor, model, suite, view, visit):
    proctor.run(suite, "--model", "openai/m", "--repeats", 2)
    (journal,) = proctor.folder.glob("out/trials/*/*/0/attempt-1/journal.jsonl")
    journal.write_text("garbage\n" + journal.read_text())
    for url in (written(proctor), view()):
        page = visit(url)
        page.locator(".grid .mark").first.click()
        expect(page.locator("article .note")).to_contain_text("journal.jsonl is damaged: line 1: it is not JSON")
        expect(page.locator(".turn")).to_have_count(0)
        page.click("#next")
        expect(page.locator(".turn")).to_have_count(2)


def test_tool_results_and_notes_stand_in_their_places(proctor, model, suite, visit):
    turns = in_turn(call("read", path="gone.py"), FIX)
    model.script = lambda request: Fail(503, "busy now") if len(model.requests) == 2 else turns(request)
    proctor.run(suite, "--model", "openai/unpriced")
    page = visit(written(proctor) + "#x=cost")
    expect(page.get_by_text("Not drawn, as pass rate or cost is unknown")).to_be_visible()
    assert "$0" not in page.inner_text("main")
    page.locator(".grid .mark").click()
    expect(page.locator(".transcript header a")).to_have_text(["User", "Turn 1", "Note: retry", "Turn 2", "Turn 3"])
    expect(page.locator(".noted")).to_contain_text("busy now")
    expect(page.locator(".refused")).to_contain_text("gone.py")
    expect(page.locator(".result:not(.refused)")).to_contain_text("Edited calc.py")
    expect(page.locator(".diff .added")).to_have_text("+    return a + b")


def test_claude_codes_reminders_are_folded_so_that_two_transcripts_line_up(proctor, model, suite, visit):
    needs.bubblewrap()
    model.script = in_turn(clis.edit("claude-code"))
    with clis.Offline(model) as offline:
        flags = *clis.flags("claude-code"), "--model", "anthropic/claude-haiku-4-5", "--repeats", 2
        proctor.run(suite, *flags, prefix=offline.prefix)
    page = visit(written(proctor))
    page.locator(".grid .mark").first.click()
    page.click("#compare")
    expect(page.locator(".transcript")).to_have_count(2)
    assert len(page.locator(".said details").first.text_content()) > 5000
    assert "<system-reminder>" not in page.inner_text("main")
    tops = []
    for transcript in page.locator(".transcript").all():
        expect(transcript.locator(".said > .prose").first).to_have_text("Fix add in calc.py.")
        tops.append(transcript.locator(".turn").first.bounding_box()["y"])
        assert tops[-1] - transcript.bounding_box()["y"] < 300
    assert tops[0] == tops[1]


MANY_TESTS = """
[[grade]]
type = "tests"
fail_to_pass_file = "names"
run = '''
grep -q 'a + b' calc.py || failure='<failure/>'
echo "FAILED a test that decides nothing"
{
    echo "<testsuite>"
    for n in $(seq 230); do echo "<testcase classname='calc' name='test_$n'>$failure</testcase>"; done
    echo "</testsuite>"
} > "$PROCTOR_TEST_REPORT"
'''
"""


def test_hundreds_of_tests_leave_the_diff_in_reach_and_a_pass_shows_no_failure(proctor, visit):
    needs.bubblewrap()
    names = "".join(f"calc::test_{number}\n" for number in range(1, 231))
    write_files(proctor.folder / "suite/many", TASK | {"task.toml": MANY_TESTS, "names": names})
    proctor.run("suite", "--agent", "oracle", "--agent", "noop")
    page = visit(written(proctor))
    page.locator(".grid td a").first.click()
    passed, failed = page.locator(".grade", has_text="tests:").all()
    assert passed.inner_text().split("\n\n")[0].endswith("230 deciding tests passed")
    assert "200" not in passed.inner_text() and "FAILED" not in passed.inner_text()
    expect(failed.get_by_text("FAILED a test")).to_be_visible()
    expect(failed.locator("tbody tr")).to_have_count(200)
    assert failed.bounding_box()["height"] < 700


def test_many_notes_are_folded_so_that_the_verdict_stays_in_view(proctor, suite, visit):
    with canned(said(model="another")) as server:
        models = [word for number in range(9) for word in ("--model", f"openai/m{number}")]
        notes = proctor.run(suite, *models, env={"OPENAI_BASE_URL": server.url})["notes"]
    page = visit(written(proctor))
    expect(page.locator(".lead")).to_be_in_viewport()
    expect(page.get_by_role("note")).to_have_text(notes[:4])
    page.get_by_text(f"{len(notes) - 4} more notes").click()
    expect(page.get_by_role("note")).to_have_text(notes)


TWO_CONVERSATIONS = """
import json, os, urllib.request

def ask(*texts):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    body = json.dumps({"model": "any", "messages": messages}).encode()
    urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))

ask("A title?")
ask("Work.")
ask("Work.", "Done.", "Go on.")
print("start", "." * 300_000, "end")
"""


def test_a_side_conversation_is_set_apart_and_a_long_log_keeps_both_ends(proctor, model, suite, visit):
    model.script = in_turn()
    agent = write_files(proctor.folder, {"agent.py": TWO_CONVERSATIONS}) / "agent.py"
    command = f"{sys.executable} {agent}"
    proctor.run(suite, "--agent", "command", "--command", command, "--model", "openai/m", "--sandbox", "none")
    page = visit(written(proctor))
    page.locator(".grid .mark").click()
    expect(page.locator(".aside .prose")).to_have_text(["A title?", "Done."])
    expect(page.locator("li:not(.aside) .prose")).to_have_text(["Work.", "Done.", "Go on.", "Done."])
    log = page.locator("details", has_text="stdout.log").locator("pre").text_content()
    assert log.startswith("start") and "bytes cut]" in log and log.endswith("end\n")


def test_errors_are_on_the_front_page_and_earlier_attempts_on_the_trials(proctor, model, suite, visit):
    model.script = lambda request: Fail(500, "out of order")
    proctor.run(suite, "--model", "openai/m", "--retries", "1", expect=3)
    page = visit(written(proctor))
    expect(page.get_by_role("note").last).to_contain_text("out of order")
    page.locator(".grid .mark.error").click()
    page.get_by_text("Earlier attempt 1").click()
    expect(page.locator("#a1 > .note")).to_contain_text("out of order")
