"""Preference pairs, from whole runs on a scripted model."""

import json
import re
import shutil
from collections import Counter

import pytest

from proctor import api

from support import needs
from support.agents import client, command
from support.cli import Proctor
from support.model import FIX, Fail, Say, ScriptedModel, call, in_turn
from support.pairs import pass_and_fail
from support.suites import BUGGY, FIXED, write_files, write_suite
from support.takeover import LOOK, NO_LIMIT, PAIR, TEMPLATE, read_lines, school, write_tokenizer

WRONG = call("replace", path="calc.py", old_text="a - b", new_text="a * b")
LIST, QUIT = call("ls"), Say("It looks fine.")
DATED = """
def text(**fields):
    return json.loads(ask(**fields)[1])["choices"][0]["message"]["content"]
day = text()
sign = text(messages=[{"role": "user", "content": day}], tools=[{"type": "function", "function": {"name": "read"}}])
assert sign != "crash"
open("calc.py", "w").write(f"def add(a, b):\\n    return a {sign} b\\n")
"""
"""An agent whose prompt holds the answer to a side request."""


def saying(text, reply):
    return Say(text, reply.calls)


PLOTS = {
    "fork": [[LOOK, FIX], [LOOK, WRONG], [LOOK, WRONG], [LOOK, Fail(400)], [QUIT]],
    # Both first calls lead to a pass and to a failure, so neither is to blame.
    "two-ways": [[LOOK, FIX], [LOOK, WRONG], [LIST, FIX], [LIST, QUIT], [saying("Hm.", LOOK), WRONG]],
    "hopeless": [[QUIT], [WRONG], [Fail(400)], [Fail(400)], [Fail(400)]],
    "flawed": [
        [FIX],
        [Say("I thi", finish="length")],
        [Say(calls=[("read", "{")])],
        [call("read", path="nowhere")],
        [call("grep")],
    ],
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A run in which model `mN` follows the Nth plot of each task."""
    folder = tmp_path_factory.mktemp("mixed")
    for name in PLOTS:
        shutil.copytree(write_suite(folder / name, files={"prompt.md": name}) / "task-0", folder / "suite" / name)

    def script(request):
        return in_turn(*PLOTS[request["messages"][1]["content"].strip()][int(request["model"][1])])(request)

    variants = "".join(f'[[variants]]\nname = "m{n}"\nmodel = "openai/m{n}"\n' for n in range(5))
    write_files(folder, {"all.toml": f'suite = "suite"\nretries = 0\n{variants}'})
    with ScriptedModel(script) as model:
        Proctor(folder)("run", "all.toml", "--out", "out", env=model.env, expect=3)
    return folder / "out"


@pytest.fixture
def export(tmp_path):
    def exported(run, **options):
        api.export(run, "dpo", tmp_path / "data", overwrite=True, **options)
        return read_lines(tmp_path / "data/train.jsonl"), json.loads((tmp_path / "data/card.json").read_bytes())

    return exported


def ids_in(rows):
    return [(row["chosen_id"], row["rejected_id"]) for row in rows]


def reasons_in(card):
    return {f"{trial['task']}/{trial['variant']}": trial["reason"] for trial in card["dropped"]}


def calls_in(message):
    return [(made["function"]["name"], made["function"]["arguments"]) for made in message.get("tool_calls", ())]


def test_a_first_try_that_failed_is_never_chosen_though_a_later_one_passes(proctor, model, suite, export):
    plots = {"on-time": [FIX], "late": [LIST, QUIT, FIX], "bad": [WRONG]}
    model.script = lambda request: in_turn(*plots[request["model"]])(request)
    proctor("run", suite, *(f"--model=openai/{name}" for name in plots), "--tries", 2, "--out", "out")
    rows, _ = export(proctor.folder / "out")
    assert {row.passed_at_try for row in api.load(proctor.folder / "out").trials} == {1, 2, None}
    assert [calls_in(row["chosen"][0])[0][0] for row in rows] == ["replace"]


def test_a_failed_trial_is_paired_where_it_leaves_every_passing_one(mixed, export, tmp_path):
    rows, card = export(mixed)
    assert ids_in(rows) == [
        ("flawed/m0/0/1", "flawed/m3/0/1"),
        ("flawed/m0/0/1", "flawed/m4/0/1"),
        ("fork/m0/0/2", "fork/m1/0/2"),
        ("fork/m0/0/1", "fork/m4/0/1"),
        ("two-ways/m0/0/2", "two-ways/m1/0/2"),
        ("two-ways/m2/0/2", "two-ways/m3/0/2"),
    ]
    assert reasons_in(card) == {
        "flawed/m1": "INCOMPLETE_RESPONSE",
        "flawed/m2": "INVALID_TOOL_CALL",
        "fork/m2": "duplicate",
        "fork/m3": "no_verdict",
        "hopeless/m0": "no_passing_trial",
        "hopeless/m1": "no_passing_trial",
        **{f"hopeless/m{n}": "no_verdict" for n in (2, 3, 4)},
        "two-ways/m4": "same_action",
    }
    row = rows[2]
    assert [message["role"] for message in row["prompt"]] == ["system", "user", "assistant", "tool"]
    assert [list(map(calls_in, row[side])) for side in ("chosen", "rejected")] == [[FIX.calls], [WRONG.calls]]
    assert "replace" in [tool["function"]["name"] for tool in row["tools"]]
    listed = Counter(turn["sample_id"] for turn in read_lines(tmp_path / "data/turns.jsonl"))
    assert listed == dict.fromkeys((name for pair in ids_in(rows) for name in pair), 1)
    text = (tmp_path / "data/README.md").read_text()
    assert "only in wording" in text and "tool results" not in text


def test_multi_turn_pairs_run_to_the_end_and_warn_of_the_loss(mixed, export, tmp_path):
    rows, _ = export(mixed, multi_turn=True)
    assert rows[-1]["rejected_id"] == "two-ways/m4/0/1"
    assert [message["role"] for message in rows[-1]["rejected"]] == ["assistant", "tool"] * 2 + ["assistant"]
    assert "both sides hold tool results" in (tmp_path / "data/README.md").read_text()


def test_a_tokenizer_counts_both_sides_and_nothing_is_truncated(mixed, export, tmp_path):
    tokenizer = write_tokenizer(tmp_path / "tok")
    rows, card = export(mixed, tokenizer=tokenizer)
    assert len(rows) == 6 and json.loads((tmp_path / "data/dpo.json").read_bytes()) == {"max_length": None}
    rows, shorter = export(mixed, tokenizer=tokenizer, max_length=card["tokens"]["longest_row"] - 1)
    assert 0 < len(rows) < 6 and "OVER_LENGTH" in reasons_in(shorter).values()

    template = write_files(tmp_path, {"t.jinja": "{% for m in messages %}{{ m.content }};{% endfor %}"}) / "t.jinja"
    rows, card = export(mixed, tokenizer=tokenizer, chat_template=template)
    assert not rows and reasons_in(card)["fork/m1"] == "TEMPLATE_DROPS_CALLS"
    template.write_text(TEMPLATE)
    rows, _ = export(mixed, tokenizer=tokenizer, chat_template=template)
    assert rows[0]["chat_template_kwargs"] == {"enable_thinking": True, "chat_template": TEMPLATE}


def test_strict_admission_judges_only_the_better_side(mixed, export):
    reasons = reasons_in(export(mixed, strict=True)[1])
    assert (reasons["fork/m0"], reasons["fork/m4"]) == ("untested", "no_passing_trial")


def test_trials_under_other_limits_are_not_paired(suite, export, tmp_path):
    variants = [{"name": "free"}, {"name": "hurried", "max_turns": 1}]
    rows, card = export(api.run(suite, model="sim/perfect", variants=variants, out=tmp_path / "out"))
    assert (rows, reasons_in(card)) == ([], {"task-0/free": "not_needed", "task-0/hurried": "no_passing_trial"})


def test_a_step_that_passed_gives_no_rejected_reply(proctor, model, export, tmp_path):
    for name in "abc":
        files = {"prompt.md": f"Fix {name}.py", f"input/{name}.py": BUGGY, f"expected/{name}.py": FIXED}
        write_files(tmp_path / "suite" / name, files)

    def script(request):
        asked = [message["content"] for message in request["messages"] if message["role"] == "user"]
        if request["messages"][-1]["role"] == "tool":
            return Say("Done.")
        if len(asked) == 3 and request["model"] != "good":
            return QUIT
        fix = call("write", path=re.search(r"Fix (\w\.py)", asked[-1])[1], content=FIXED)
        return Say(calls=LIST.calls + fix.calls) if request["model"] == "roundabout" else fix

    model.script = script
    models = (flag for name in ("good", "late", "roundabout") for flag in ("--model", f"openai/{name}"))
    proctor("run", "suite", "--batch", *models, "--out", "out")
    (row,), card = export(tmp_path / "out")
    assert row["rejected_id"].endswith("/openai/late/0/5") and row["rejected"][0]["content"] == QUIT.text
    assert [(trial["variant"], trial["reason"]) for trial in card["dropped"]] == [("openai/roundabout", "other_prompt")]


def test_another_prompt_and_a_crash_give_no_pair(proctor, model, suite, export, tmp_path):
    needs.bubblewrap()
    replies = iter(["Monday", "+", "Monday", "crash", "Monday", "*", "Tuesday", "/"])
    model.script = lambda request: Say(next(replies))
    proctor("run", suite, *command(client(DATED)), "--model", "openai/m", "--repeats", 4, "-j", 1, "--out", "out")
    rows, card = export(tmp_path / "out")
    assert [(row["chosen"][0]["content"], row["rejected"][0]["content"]) for row in rows] == [("+", "*")]
    assert [trial["reason"] for trial in card["dropped"]] == ["crashed", "other_prompt"]


def test_only_a_withheld_reply_is_paired_with_the_teachers(proctor, model, export, tmp_path):
    plots = {
        "gives-up": school([LOOK, QUIT]),
        "loops": school(),
        "lost": school([QUIT], [WRONG]),
        "agrees": school([QUIT], []),
    }
    suite = write_suite(tmp_path / "suite", len(plots))
    write_files(suite, {f"task-{number}/prompt.md": name for number, name in enumerate(plots)})
    model.script = lambda request: plots[request["messages"][1]["content"].strip()](request)
    proctor("run", suite, *PAIR, *NO_LIMIT, "--set", "triggers=loop,no_change", "--out", "out")
    (row,), card = export(tmp_path / "out")
    assert (row["origin"], calls_in(row["chosen"][0])) == ("takeover", FIX.calls)
    assert row["rejected"] == [{"role": "assistant", "content": QUIT.text}]
    assert [message["role"] for message in row["prompt"]] == ["system", "user", "assistant", "tool"]
    assert [turn["author"] for turn in read_lines(tmp_path / "data/turns.jsonl")] == ["teacher", "student"]
    assert [trial["reason"] for trial in card["dropped"]] == ["nothing_withheld", "failed", "failed"]
    rows, card = export(tmp_path / "out", include_failed=True)
    assert (len(rows), card["dropped"][-1]["reason"]) == (2, "same_action")


def test_codex_is_paired_though_its_results_hold_a_random_id(proctor, export):
    needs.bubblewrap()
    (row,), _ = export(pass_and_fail(proctor, "codex"))
    assert "a - b" in next(message["content"] for message in row["prompt"] if message["role"] == "tool")
    assert calls_in(row["chosen"][0])[0][0] == "apply_patch"
    assert "true" in calls_in(row["rejected"][0])[0][1].values()
