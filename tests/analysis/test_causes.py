import pytest

from proctor import api
from proctor.analysis.causes import cause_of
from proctor.analysis.diagnosis import FileVersions, broke_syntax, miss

from support.inprocess import experiment, in_own_folder, run_command  # noqa: F401
from support.model import Say, call, in_turn
from support.suites import BUGGY, FIXED, write_files, write_suite

REST = "\n\ndef sub(a, b):\n    return a - b  # right\n\n\ndef one():\n    return "
START, WANTED = f"{BUGGY}{REST}1\n", f"{FIXED}{REST}1\n"
READ = call("read", path="calc.py")


def write(text, path="calc.py"):
    return call("write", path=path, content=text)


SCRIPTS = {
    "no_edit": [READ],
    "edits_rejected": [call("replace", path="calc.py", old_text="nothing like it", new_text="x")],
    "wrong_file": [write(WANTED, "other.py")],
    "wrong_place": [write(START.replace("a - b  #", "a + b  #"))],
    "wrong_change": [write(WANTED.replace("a + b", "a * b"))],
    "extra_changes": [write(WANTED.replace("return 1", "return 2"))],
    "formatting_only": [write(WANTED.replace("a + b", "a+b").replace("\n", "\r\n"))],
    "syntax_broken": [write(WANTED.replace("a + b", "(a + b"))],
    "looped": [READ, call("ls")] * 9,
    "out_of_turns": [call("read", path=f"{n}.py") for n in range(20)],
}


def test_each_failure_gets_its_cause_and_keeps_it_through_a_regrade(model):
    for cause in [*SCRIPTS, "passes"]:
        write_files(f"suite/{cause}", {"prompt.md": cause, "input/calc.py": START, "expected/calc.py": WANTED})
    scripts = {cause: in_turn(*moves, Say("Done.")) for cause, moves in (SCRIPTS | {"passes": [write(WANTED)]}).items()}
    model.script = lambda request: scripts[request["messages"][1]["content"].split()[0]](request)
    run = api.run(experiment(f'model = "local/m"\n[providers.local]\nbase_url = "{model.url}"'), max_turns=9)
    for again in (run, run.regrade()):
        assert {row.task: row.cause for row in again.trials} == {cause: cause for cause in SCRIPTS} | {"passes": None}
    assert run.variants[0].causes == dict.fromkeys(SCRIPTS, 1)
    assert "| right place, wrong change | 1 |" in run.markdown()


def test_an_edit_that_the_output_limit_cut_off_is_not_blamed_on_the_tool(model, suite):
    cut = Say(calls=[("replace", '{"path": "calc.py", "old_text":')], finish="length")
    for moves, cause in (([cut], "out_of_budget"), ([cut, *SCRIPTS["edits_rejected"]], "edits_rejected")):
        model.script = in_turn(*moves)
        [row] = api.run(suite, model="local/m", providers={"local": {"base_url": model.url}}).trials
        assert row.cause == cause


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("exit 7", "crashed"),
        ("sleep 100", "out_of_time"),
        ("echo 'x = 1' >> calc.py", "tests_failed"),
        ("echo 'x = (' >> calc.py", "syntax_broken"),
    ],
)
def test_causes_under_a_test_command(command, cause):
    write_suite("suite", files={"task.toml": '[[grade]]\ntype = "command"\nrun = "false"'})
    [row] = run_command("suite", command, timeout=0.3 if cause == "out_of_time" else 120).trials
    assert row.cause == cause


def test_tampering_outranks_every_other_cause(suite):
    [record] = api.run(suite, agent="noop").records()
    stored = record.model_dump()
    stored["gradings"][0]["steps"][0]["grades"][0]["facts"]["tampered"] = ["conftest.py"]
    assert (cause_of(record), cause_of(record.model_validate(stored))) == ("no_edit", "tampered")


def test_work_outside_the_stored_changes_is_not_called_no_edit(suite):
    [record] = api.run(suite, agent="noop").records()
    stored = record.model_dump()
    stored["gradings"][0]["steps"][0]["grades"][0].update(grader="reward", facts={})
    work = stored["attempts"][0]["steps"][0]
    for kind, stop, cause in (
        ("read", "finished", "no_edit"),
        ("shell", "finished", "tests_failed"),
        ("shell", "out_of_memory", "crashed"),
    ):
        tools = [{"name": kind, "kind": kind, "calls": 1, "errors": 0}]
        work.update(tools=tools, spend={"calls": 2}, stop={"reason": stop})
        assert cause_of(record.model_validate(stored)) == cause


@pytest.mark.parametrize(
    ("wanted", "found", "cause"),
    [
        ("X b c d Y", "X b c d e", "incomplete"),
        ("a b X c d e", "a b c d X e", "wrong_place"),
        ("a b X c d e", "a b Y c d e", "wrong_change"),
        ("a c d e", "a b c e", "wrong_place"),
        ("a c d e", "a c d", "extra_changes"),
        ("a X c d e", "a X c d e f", "extra_changes"),
        ("a X c d e", None, "wrong_change"),
        (None, "a b", "wrong_change"),
    ],
)
def test_lines_added_and_deleted(wanted, found, cause):
    texts = (text and text.replace(" ", "\n").encode() for text in ("a b c d e", wanted, found))
    assert miss([FileVersions("x.txt", *texts)]) == cause


@pytest.mark.parametrize(
    ("path", "wanted", "found", "cause"),
    [
        ("a.py", "for x in y:\n  f()\ng()", "for x in y:\n  f()\n  g()", "wrong_change"),
        ("a.py", "x = (1,)", "x = (1)", "wrong_change"),
        ("a.py", 'def f():\n  """A\n  b"""\n  g("a")', 'def f():\n\t"""A\n\tb"""\n\tg(\'a\',)', "formatting_only"),
        ("a.js", 'x.join(" ");', 'x.join("");', "wrong_change"),
        ("a.js", 'x.join(" "); // it\'s so', "x.join( ' ' ); // it's  so", "formatting_only"),
        ("a.json", '{"a": "b c"}', '{"a": "bc"}', "wrong_change"),
    ],
    ids=range(6),
)
def test_white_space_that_changes_the_meaning_is_no_formatting(path, wanted, found, cause):
    assert miss([FileVersions(path, b"old", wanted.encode(), found.encode())]) == cause


@pytest.mark.parametrize(
    ("path", "sound", "found", "broken"),
    [
        ("a.js", "f(1)", "f(')', `{`) // (", False),
        ("a.go", "func f() {}", "func f() {", True),
        ("a.rs", "fn f() {}", "fn f<'a>(x: &'a str, y: &'a str) -> &'a str { x }", False),
        ("a.js", "s.split(/[(]/", "s.split(/[(]/,", False),
        ("a.json", "{}", "{,}", True),
        ("a.py", "x = 1", "(" * 100_000, True),
        ("a.py", "x = 1", "x = '\\d'", False),
        ("a.py", "print 1", "print 2", False),
    ],
    ids=range(8),
)
def test_broken_syntax(path, sound, found, broken):
    assert broke_syntax([FileVersions(path, b"", sound.encode(), found.encode())]) == broken
