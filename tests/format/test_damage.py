"""A damaged line is reported, and spoils only its own trial."""

import json
import shutil
from pathlib import Path

import pytest

import proctor
from proctor.core.records import TrialKey
from proctor.store.directory import RunDirectory

from support.cli import Proctor, statuses
from support.inprocess import in_own_folder, refusal  # noqa: F401
from support.model import ScriptedModel
from support.suites import write_suite

NAME = "trials/task-0/v/0/attempt-1/journal.jsonl"
JOURNAL = Path("out", NAME)
RECORD = JOURNAL.parents[1] / "record.json"
EVENTS = "message message tools asked message ended message asked message ended attempt"


def without(number):
    return lambda lines: lines[: number - 1] + lines[number:]


def edited(number, change):
    return lambda lines: [change(line) if n == number else line for n, line in enumerate(lines, 1)]


LINE_DAMAGE = {
    "renamed key": (edited(6, lambda line: line.replace(b'"spend"', b'"spent"')), "line 6: ended.spend: Field req"),
    "garbage": (edited(6, lambda line: b"\xff\0<<<<"), "line 6: it is not JSON"),
    "two lines joined": (edited(6, lambda line: line + line), "line 6: it is not JSON"),
    "no object": (edited(6, lambda line: b"[1]"), "line 6: Input should be an object"),
    "no kind": (edited(6, lambda line: b'{"event": 7}'), "line 6: Input tag '7'"),
    "lost message": (without(2), "line 3: it refers to message 1, which is missing"),
    "lost tools": (without(3), "line 3: it refers to tools 0, which is missing"),
    "lost request": (without(4), "line 5: it refers to call 1, which is missing"),
    "lost reply": (without(6), "line 7: it refers to the reply to call 1, which is missing"),
    "torn message": (edited(5, lambda line: line[:30]), "line 6: it refers to message 2, which is missing"),
}
DAMAGE = LINE_DAMAGE | {
    "lost last reply": (without(10), "it holds 1 of 2 model replies"),
    "lost end": (lambda lines: lines[:6], "its end is missing"),
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    command = Proctor(tmp_path_factory.mktemp("recorded"))
    write_suite(command.folder / "suite", 2)
    (command.folder / "e.toml").write_text('suite = "suite"\n[[variants]]\nname = "v"\nmodel = "openai/m"\n')
    with ScriptedModel() as model:
        assert statuses(command.run("e.toml", env=model.env)) == ["passed", "passed"]
    # Without notes, each kind of event has a known line.
    rewrite(lambda lines: [line for line in lines if b'"event":"note"' not in line], command.folder / JOURNAL)
    return command.folder


@pytest.fixture(autouse=True)
def _copied(recorded, in_own_folder):  # noqa: F811
    shutil.copytree(recorded, ".", dirs_exist_ok=True)
    assert [json.loads(line)["event"] for line in JOURNAL.read_bytes().splitlines()] == EVENTS.split()


def rewrite(change, path=JOURNAL):
    path.write_bytes(b"".join(line + b"\n" for line in change(path.read_bytes().splitlines())))


def test_torn_lines_and_unknown_events_are_skipped():
    before = proctor.load("out").transcript("task-0", "v")
    note = r'{"event":"note","topic":"é \u001b \"","data":{"a":[-1.5e-7,true,false,null]}}'.encode()
    torn = [line[:end] for line in (note, *JOURNAL.read_bytes().splitlines()[3:6]) for end in range(len(line))]
    rewrite(lambda lines: [*lines[:4], *torn, b'{"event":"novelty"}', *lines[4:], note[:9]])
    assert proctor.load("out").transcript("task-0", "v") == before


@pytest.mark.parametrize(("change", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_every_reader_names_the_damage_and_keeps_the_other_trial(change, cause):
    before = proctor.load("out").report
    rewrite(change)
    run, said = proctor.load("out"), f"{NAME} is damaged: {cause}"
    assert run.report == before and len(run.transcript("task-1", "v").calls) == 2
    with pytest.raises(proctor.ProctorError) as caught:
        run.transcript("task-0", "v")
    assert said in str(caught.value)

    proctor.export(run, "html", "page.html")
    page = Path("page.html").read_text()
    assert page.count(said) == 1 and page.count('id="part-trial-') == 2
    assert said in proctor.export(run, "atif", "atif")
    assert [path.parts[1] for path in Path("atif").rglob("*.json")] == ["task-1"]
    for name in ("openai", "trl"):
        assert said in proctor.export(run, name, name)
        card = json.loads(Path(name, "card.json").read_text())
        assert [(trial["task"], trial["reason"]) for trial in card["dropped"]] == [("task-0", "damaged_journal")]
        assert [trial["task"] for trial in card["kept"]] == ["task-1"]
    assert said in refusal(proctor.run, "e.toml", replay="out")


@pytest.mark.parametrize(("change", "cause"), LINE_DAMAGE.values(), ids=LINE_DAMAGE)
def test_an_unrecorded_attempts_spend_is_never_silently_lower(change, cause):
    whole = proctor.load("out").trials[0]
    RECORD.unlink()
    rewrite(change)
    ended = proctor.load("out").report
    rewrite(lambda lines: lines[:-1])
    killed = proctor.load("out").report
    assert (ended.trials[0].usage, ended.trials[0].usage_complete) == (whole.usage, True)
    assert not killed.trials[0].usage_complete and killed.trials[0].usage.total > 0
    for report in (ended, killed):
        assert [trial.status for trial in report.trials] == ["pending", "passed"]
        assert any(f"{NAME} is damaged: {cause}" in note for note in report.notes)


def test_resume_runs_a_killed_attempt_again_despite_its_damage(proctor, model):
    RECORD.unlink()
    rewrite(lambda lines: without(2)(lines[:-1]))
    proctor("resume", "out")
    first, _ = proctor.report()["trials"]
    assert (first["status"], first["attempts"], first["usage_complete"]) == ("passed", 2, False)


@pytest.mark.parametrize("command", ["resume", "regrade"])
def test_work_with_a_damaged_journal_is_an_error_until_that_is_restored(proctor, model, command):
    whole = JOURNAL.read_bytes()
    if command == "resume":
        for record in Path("out").rglob("record.json"):
            record.unlink()
    rewrite(without(2))
    proctor(command, "out", "--jobs", 1, expect=3)
    report = proctor.report()
    assert statuses(report) == ["error", "passed"] and f"{NAME} is damaged: line 3" in report["trials"][0]["error"]
    other = RunDirectory(Path("out")).record(TrialKey("task-1", "v", 0))
    assert len(other.gradings) == {"resume": 1, "regrade": 2}[command]
    JOURNAL.write_bytes(whole)
    proctor(command, "out")
    assert statuses(proctor.report()) == ["passed", "passed"] and not model.requests


def test_a_bad_history_line_is_a_note_and_an_unknown_action_is_skipped():
    before = proctor.load("out").report.notes
    added = [b'{"action":"novelty"}', b'{"action":"res', b'{"action":"resume","details":3}', b"garbage"]
    rewrite(lambda lines: lines + added, Path("out/history.jsonl"))
    assert [note.partition(". What")[0] for note in proctor.load("out").report.notes if note not in before] == [
        "history.jsonl is damaged: line 4: details: Input should be an object",
        "history.jsonl is damaged: line 5: it is not JSON",
    ]
