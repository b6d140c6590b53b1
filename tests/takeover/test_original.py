"""`export --format takeover`, key by key against the files of the takeover proxy."""

import hashlib
import json
import os
import shutil
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from proctor import BadInput, export
from proctor.takeover import githash, original

from support import needs
from support.model import FIX, Say, call, in_turn
from support.suites import write_files, write_suite
from support.takeover import LOOK, NO_LIMIT, PAIR, read_lines, write_tokenizer

STORED = Path(__file__).parents[1] / "format/version-1-takeover"
STATE = {
    "trajectory_kind",
    "phase",
    "student_prefix_limit",
    "forced_takeover_at",
    "handoff_request_index",
    "stop",
    "terminal",
    "updated_at",
}
ROW = {"request_index", "prefix_tokens", "prefix_limit", "workspace_state", "triggers", "forced_smoke", "at", "action"}
HANDOFF = {
    *("schema_version", "trajectory_kind", "trigger", "other_triggers", "boundary_request_index", "student_decisions"),
    *("prefix_tokens", "prefix_ids_sha256", "prefix_view_sha256", "workspace_state_sha256", "workspace_state", "at"),
}
IDENTITY = {"task", "variant", "repeat", "seed", "call", "tokenizer_files"}
NULL = {"sha256": None, "tracked_diff_bytes": None, "untracked_files": None}
MESS = (
    "echo '# café' >> calc.py; chmod +x calc.py; rm 'old one'; printf '\\0\\1' >> data.bin; "
    "mkdir new; echo a > new/é; echo b > Z; ln -s calc.py link; echo c > skipped.log"
)
FILES = {"old one": "gone\n", "data.bin": "\0", ".gitignore": "*.log\n"}


def sha256(data):
    return hashlib.sha256(data).digest()


def digest(value):
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()).hex()


def exported(folder, task, name):
    (path,) = folder.glob(f"{task}/*/0/{name}")
    return read_lines(path) if path.suffix == ".jsonl" else json.loads(path.read_bytes())


def measured_by_hand(start, folder, commands):
    """The proxy's measure of a new repository, after these commands."""
    shutil.copytree(start, folder)
    script = (
        "git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm x; "
        f"{commands}; git diff HEAD --binary --no-ext-diff --no-color --no-renames"
    )
    diff = subprocess.check_output(["sh", "-c", script], cwd=folder, env={"PATH": os.environ["PATH"]})
    new = {"Z": b"b\n", "link": b"link\0calc.py", "new/é": b"a\n"} if MESS in commands else {}
    rest = b"".join(b"untracked\0%b\0%b" % (path.encode(), sha256(content)) for path, content in new.items())
    whole = sha256(b"tracked\0" + sha256(diff) + rest).hex()
    return {"sha256": whole, "tracked_diff_bytes": len(diff), "untracked_files": len(new)}


def test_every_key_and_value(proctor, model, tmp_path):
    needs.program("git")
    red = call("bash", command="stdbuf -oL echo '1 failed in 0.1s' # pytest")
    miss = call("read", path="nowhere")
    plots = {
        "loop": [LOOK, LOOK],
        "red": [call("bash", command=MESS), red],
        "stall": [call("read", path="calc.py", limit=lines) for lines in range(1, 21)],
        "large": [Say("x" * 15_000, calls=miss.calls)],
        # The repository's own settings change git's diff, and a commit is its new base.
        "checkout": [
            call("bash", command=f"git config core.abbrev 12; {MESS}"),
            call("bash", command="git add -A; git commit -qm x"),
        ],
    }
    suite = write_suite(tmp_path / "suite", len(plots))
    for number, name in enumerate(plots):
        (suite / f"task-{number}").rename(suite / name)
        write_files(suite / name, {"prompt.md": name} | {f"input/{path}": text for path, text in FILES.items()})
    write_files(suite, {"checkout/task.toml": "git = true\n"})

    def script(request):
        if request["model"] == "teacher":
            return Say("Mended.", reasoning="Hm, café.")
        return in_turn(*plots[request["messages"][1]["content"].strip()])(request)

    model.script = script
    flags = ("--tokenizer", write_tokenizer(tmp_path / "tok"), "--tools", "read,bash", "--sandbox", "none")
    proctor("run", suite, *PAIR, *flags, "--set", "triggers=L,W,S", "--no-precheck", "--out", "run")
    said = proctor("export", "run", "--format", "takeover", "--out", "e").stderr
    out = tmp_path / "e"
    assert "5 trials" in said and "null" not in said
    clean, messed, abbreviated = (
        measured_by_hand(suite / "loop/input", tmp_path / f"hand-{number}", commands)
        for number, commands in enumerate(("true", MESS, f"git config core.abbrev 12; {MESS}"))
    )
    states = {}
    for task in plots:
        state, rows = exported(out, task, "takeover-state.json"), exported(out, task, "takeover-evaluations.jsonl")
        assert state.keys() == STATE and all(row.keys() == ROW for row in rows)
        assert [row["request_index"] for row in rows] == list(range(1, len(plots[task]) + 2))
        assert (state["trajectory_kind"], state["student_prefix_limit"]) == ("P2", 15_000)
        assert state["terminal"].keys() >= {"reason", "phase", "at"}
        assert datetime.fromisoformat(state["updated_at"]).utcoffset() == timedelta(0)
        states[task] = [row["workspace_state"] for row in rows]
    assert states["red"] == [clean, messed, messed]
    assert states["checkout"] == [clean, abbreviated, clean] and abbreviated != messed

    evidence = {
        "loop": {
            "first": {"request_index": 1, "call_id": "call_2_0"},
            "second": {"request_index": 2, "call_id": "call_4_0"},
            "tool": "read",
            "call_sha256": digest(["read", {"path": "calc.py"}]),
            "observation_sha256": sha256((suite / "loop/input/calc.py").read_bytes()).hex(),
            "observation_chars": 32,
        },
        "red": {
            "reason": "visible_test_failure_after_modification",
            "request_index": 2,
            "call_id": "call_4_0",
            "command": red.calls[0][1]["command"],
            "observation_tail": exported(out, "red", "requests-and-assistants.json")[2]["request"]["messages"][-1][
                "content"
            ],
        },
        "stall": {"decisions_without_file_change": 20, "first_request_index": 1},
    }
    for (task, seen), kind, boundary, workspace in zip(
        evidence.items(), "LWS", (3, 3, 21), (clean, messed, clean), strict=True
    ):
        handoff, last = exported(out, task, "handoff.json"), exported(out, task, "takeover-evaluations.jsonl")[-1]
        trigger = {"kind": kind, "natural": True, "evidence": seen | {"workspace_state_sha256": workspace["sha256"]}}
        assert handoff.keys() == HANDOFF | IDENTITY
        assert (handoff["schema_version"], handoff["trigger"], handoff["other_triggers"]) == (1, trigger, [])
        assert (last["triggers"], last["action"], last["forced_smoke"]) == ([trigger], "handoff", False)
        assert (handoff["boundary_request_index"], handoff["student_decisions"]) == (boundary, boundary - 1)
        assert (handoff["workspace_state"], handoff["workspace_state_sha256"]) == (workspace, workspace["sha256"])
        entry = exported(out, task, "requests-and-assistants.json")[boundary - 1]
        assert digest(entry["request"]) == handoff["prefix_view_sha256"]
        assert entry["assistant"] == {"role": "assistant", "content": "Mended.", "reasoning_raw": "Hm, café."}

    stop = exported(out, "large", "takeover-state.json")["stop"]
    assert stop.pop("prefix_tokens") > 15_000
    assert stop == {
        "reason": "student_prefix_limit",
        "request_index": 2,
        "prefix_limit": 15_000,
        "pending_triggers": ["W"],
    }
    (path,) = out.glob("red/*/0/requests-and-assistants.json")
    assert path.read_bytes().startswith(b'[\n  {\n    "') and "café" in path.read_text()


def test_taking_the_hash_leaves_the_repository_as_it_is(tmp_path):
    needs.program("git")
    start, checkout = write_files(tmp_path / "start", FILES | {"calc.py": "a\n", "same.bin": "\0"}), tmp_path / "own"
    wanted = measured_by_hand(start, checkout, MESS)
    # Git would note in the index that these are unchanged.
    for name in ("same.bin", ".gitignore"):
        os.utime(checkout / name, (1, 1))
    index = (checkout / ".git/index").read_bytes()
    assert githash.checkout_state(str(checkout)) == wanted
    assert (checkout / ".git/index").read_bytes() == index
    write_files(checkout, {"HEAD": ""})
    assert githash.checkout_state(str(checkout))["untracked_files"] == wanted["untracked_files"] + 1


def test_a_run_of_the_first_release_has_null_for_what_it_did_not_store(tmp_path):
    said = export(STORED / "run", "takeover", tmp_path / "e")
    assert "In 3 trials the figures and digests of workspace_state are null" in said
    handoff = exported(tmp_path / "e", "helped", "handoff.json")
    assert handoff.keys() == HANDOFF | IDENTITY
    assert (handoff["trigger"]["kind"], handoff["workspace_state"]) == ("L", NULL)
    assert handoff["workspace_state_sha256"] is handoff["trigger"]["evidence"]["workspace_state_sha256"] is None
    index = json.loads((tmp_path / "e/export.json").read_bytes())
    assert [trial["not_stored"] for trial in index["trials"]] == [["workspace_state", "prefix_tokens"]] * 3

    export(STORED / "counted", "takeover", tmp_path / "counted")
    assert exported(tmp_path / "counted", "helped", "handoff.json")["prefix_tokens"] == 1708


@pytest.mark.parametrize("name", ["handoff.json", "takeover-state.json", "takeover-evaluations.jsonl", "journal.jsonl"])
def test_a_damaged_trial_is_named_and_the_others_are_written(tmp_path, name):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    next(run.glob(f"trials/helped/*/0/attempt-1/{name}")).write_text("[]\n")
    assert "1 trial left out" in export(run, "takeover", tmp_path / "e")
    index = json.loads((tmp_path / "e/export.json").read_bytes())
    assert ([trial["task"] for trial in index["left_out"]], len(index["trials"])) == (["helped"], 2)


def test_other_kinds_of_trajectory(proctor, model, suite, tmp_path):
    variants = {
        "p1": 'takeover = "P1"',
        "forced": "force_takeover_at = 2",
        "quits": 'triggers = "no_change"',
        "off": 'takeover = "off"',
    }
    tables = "".join(f'[[variants]]\nname = "{name}"\n{line}\n' for name, line in variants.items())
    write_files(tmp_path, {"e.toml": f"suite = {json.dumps(str(suite))}\n{tables}"})
    model.script = lambda request: in_turn(
        call("read", path="nowhere"), *([FIX] if request["model"] == "teacher" else [])
    )(request)
    proctor("run", "e.toml", *PAIR, *NO_LIMIT, "--out", "run")
    said = export(tmp_path / "run", "takeover", tmp_path / "e")
    assert "off is left out" in said and "keep their names: no_change" in said
    folders = {name: tmp_path / "e/task-0" / name / "0" for name in variants}
    assert sorted(os.listdir(folders["p1"])) == ["requests-and-assistants.json", "takeover-state.json"]
    forced = json.loads((folders["forced"] / "handoff.json").read_bytes())
    assert (forced["trigger"]["kind"], forced["trigger"]["natural"], forced["other_triggers"]) == (
        "forced_smoke",
        False,
        ["W"],
    )
    assert [row["action"] for row in read_lines(folders["quits"] / "takeover-evaluations.jsonl")] == [
        "student",
        "handoff",
    ]
    replies = [
        entry["assistant"] for entry in json.loads((folders["quits"] / "requests-and-assistants.json").read_bytes())
    ]
    assert ["tool_calls" in reply for reply in replies] == [True, True, False]


def test_rows_of_side_requests_that_came_first_are_replaced():
    rows = [{"request_index": index, "triggers": [], "at": at} for at, index in enumerate((1, 2, 1, 2, 3))]
    assert [row["at"] for row in original.evaluations(rows)] == [2, 3, 4]


def test_a_run_without_takeover_is_refused(tmp_path):
    with pytest.raises(BadInput, match="has no takeover"):
        export(STORED.with_name("version-1") / "run", "takeover", tmp_path / "e")
