import json
import shutil

import pytest

from proctor import api
from proctor.api.comparisons import compare
from proctor.core.conversation import Message, Reasoning, Text, Tokens, ToolCall, ToolResult, ToolSpec
from proctor.core.journal import CallAsked, CallEnded
from proctor.core.profile import Profile, ToolProfile
from proctor.core.records import NO_SPEND
from proctor.core.transcript import Call, Transcript
from proctor.takeover.turns import turns_of

from support.cli import Proctor
from support.model import FIX, Say, ScriptedModel, call
from support.suites import write_suite
from support.takeover import NO_LIMIT, PAIR, read_lines, school, write_tokenizer

MISS = call("replace", path="calc.py", old_text="not there", new_text="x")
THOUGHT = Say("On it.", [("ls", {})], reasoning="Look first.")


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A run in which the student reads twice, and the teacher lists, misses, fixes and finishes."""
    folder = tmp_path_factory.mktemp("taught")
    with ScriptedModel(school(teacher=[THOUGHT, MISS, FIX])) as model:
        flags = (*PAIR, "--tokenizer", write_tokenizer(folder / "tok"), "--out", "out")
        Proctor(folder)("run", write_suite(folder / "suite"), *flags, env=model.env)
    return folder / "out"


@pytest.fixture
def export(tmp_path):
    def exported(run, name, **options):
        api.export(run, name, tmp_path / "data", overwrite=True, **options)
        return read_lines(tmp_path / "data/train.jsonl"), json.loads((tmp_path / "data/card.json").read_bytes())

    return exported


def flags_of(row, key):
    return [message[key] for message in row["messages"] if message["role"] == "assistant"]


def test_openai_weighs_only_the_teachers_sound_turns(taught, export, tmp_path):
    (row,), card = export(taught, "openai")
    assert flags_of(row, "weight") == [0, 0, 1, 0, 1, 1]
    assert "Look first." not in json.dumps(row)
    assert isinstance(row["messages"][2]["tool_calls"][0]["function"]["arguments"], str)
    assert card["masked_turns"] == {"STUDENT_TURN": 2, "TOOL_CONTRACT_ERROR": 1}
    turns = read_lines(tmp_path / "data/turns.jsonl")
    assert [turn["author"] for turn in turns] == ["student"] * 2 + ["teacher"] * 4
    assert turns[2]["raw_reasoning"] == "Look first."
    assert "a file tool refused a call" in (tmp_path / "data/README.md").read_text()


@pytest.mark.parametrize(
    ("name", "file", "key"), [("trl", "trl.json", "max_length"), ("axolotl", "axolotl.yaml", "sequence_len")]
)
def test_labels_cover_the_teachers_reply_alone(taught, export, tmp_path, name, file, key):
    rows, card = export(taught, name)
    replies = [bytes(label for label in row["labels"] if label != -100).decode() for row in rows]
    assert replies == [
        '<think>Look first.</think>\nOn it.<tool_call>{"name": "ls", "arguments": {}}</tool_call><|im_end|>\n',
        f"<tool_call>{json.dumps({'name': 'replace', 'arguments': FIX.calls[0][1]})}</tool_call><|im_end|>\n",
        "Mended.<|im_end|>\n",
    ]
    for row in rows:
        seam = row["prompt_tokens"]
        assert row["labels"] == [-100] * seam + row["input_ids"][seam:]
        assert bytes(row["input_ids"][seam - 10 : seam]) == b"assistant\n"
    assert json.loads((tmp_path / "data" / file).read_bytes())[key] == len(rows[-1]["input_ids"])
    assert card["tokens"]["supervised"] == sum(map(len, replies))


def test_sharegpt_alternates_and_ends_on_the_teacher(taught, export):
    rows, _ = export(taught, "sharegpt")
    assert [entry["from"] for entry in rows[-1]["conversations"]] == [
        "human",
        *["function_call", "observation"] * 5,
        "gpt",
    ]
    assert [len(row["conversations"]) for row in rows] == [6, 10, 12]
    assert rows[0]["conversations"][-1]["value"].startswith("<think>\nLook first.\n</think>\n\nOn it.<tool_call>")
    assert json.loads(rows[0]["tools"])[0]["name"] == "read"


def test_nothing_is_truncated(taught, export):
    longest = export(taught, "trl")[1]["tokens"]["longest_row"]
    assert len(export(taught, "trl", max_length=longest)[0]) == 3
    rows, card = export(taught, "trl", max_length=longest - 1)
    assert (len(rows), card["masked_turns"]["OVER_LENGTH"]) == (2, 1)


@pytest.mark.parametrize(
    ("template", "mask"),
    [
        ("{% for m in messages %}{{ m.content }};{% endfor %}", "TEMPLATE_DROPS_CALLS"),
        ("{{ messages | length }}", "TEMPLATE_MISMATCH"),
    ],
)
def test_a_template_that_would_teach_the_wrong_thing(taught, export, tmp_path, template, mask):
    (tmp_path / "t.jinja").write_text(template)
    assert export(taught, "trl", chat_template=tmp_path / "t.jinja")[1]["masked_turns"][mask] >= 2
    assert export(taught, "openai", tokenizer=write_tokenizer(tmp_path / "t", template))[1]["trained_turns"] == 3


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("journal.jsonl", "Fix add", "Fix sub"),
        ("journal.jsonl", '"author":"student"', '"author":"teacher"'),
        ("handoff.json", '"boundary_request_index": 3', '"boundary_request_index": 2'),
        ("handoff.json", '"prefix_ids_sha256": "', '"prefix_ids_sha256": "0'),
        ("handoff.json", "{", ""),
        ("takeover-state.json", '"handoff_request_index": 3', '"handoff_request_index": null'),
        ("takeover-evaluations.jsonl", '"handoff"', '"student"'),
    ],
)
def test_receipts_are_verified(taught, export, tmp_path, file, old, new):
    (path,) = shutil.copytree(taught, tmp_path / "run").glob(f"**/{file}")
    path.write_text(path.read_text().replace(old, new))
    rows, card = export(tmp_path / "run", "trl")
    assert (rows, card["dropped"][0]["reason"]) == ([], "bad_receipts")


@pytest.mark.parametrize(
    ("script", "flags", "reason", "option"),
    [
        (school(), ("--force-takeover-at", "2"), "forced", "include_forced"),
        (school(teacher=[]), (), "failed", "include_failed"),
        (school([FIX]), (), "no_teacher_turn", None),
    ],
)
def test_trials_that_are_dropped(proctor, model, suite, export, tmp_path, script, flags, reason, option):
    model.script = script
    proctor("run", suite, *PAIR, *NO_LIMIT, *flags, "--out", "out")
    assert f"Left out: {reason} 1" in proctor("export", "out", "--format", "openai", "--out", "a.jsonl").stderr
    assert (tmp_path / "a.jsonl").read_text() == "" and (tmp_path / "a.README.md").exists()
    if option:
        assert export(tmp_path / "out", "openai", **{option: True})[0]


def test_a_trial_that_tampered_is_dropped_though_it_passed(proctor, model, export, tmp_path):
    grading = {"task.toml": '[[grade]]\ntype = "command"\nrun = "grep -q + calc.py"\n'}
    model.script = school(teacher=[call("write", path="conftest.py", content="pass\n"), FIX])
    suite = write_suite(tmp_path / "suite", files=grading)
    assert proctor.run(suite, *PAIR, *NO_LIMIT, "--sandbox", "none")["passed"] == 1
    assert export(tmp_path / "out", "openai")[1]["dropped"][0]["reason"] == "tampered"
    assert export(tmp_path / "out", "openai", include_tampered=True)[0]


def test_strict_admission_wants_tests_after_the_last_edit(taught, export):
    assert export(taught, "openai", strict=True)[1]["dropped"][0]["reason"] == "untested"


def test_an_ordinary_run_trains_every_sound_turn(proctor, model, suite, export, tmp_path):
    model.script = school([THOUGHT, MISS, FIX])
    proctor("run", suite, "--model", "openai/m", "--out", "out")
    rows, _ = export(tmp_path / "out", "axolotl")
    assert [flags_of(row, "train") for row in rows] == [[True], [False, False, True, True]]
    rows, _ = export(tmp_path / "out", "trl")
    assert [len(row["prompt"]) for row in rows] == [2, 6, 8]
    assert rows[0]["completion"][0]["reasoning_content"] == "Look first."
    assert json.loads((tmp_path / "data/trl.json").read_bytes())["completion_only_loss"]


def test_a_baseline_beside_a_takeover_is_not_trained_on_unless_it_is_named(suite, export, tmp_path):
    pair = {"name": "pair", "teacher": "sim/perfect", "takeover": "P1"}
    run = api.run(suite, model="sim/perfect", variants=[pair, {"name": "alone"}], out=tmp_path / "out")
    rows, card = export(run, "openai")
    assert (len(rows), [(t["variant"], t["reason"]) for t in card["dropped"]]) == (1, [("alone", "no_teacher_turn")])
    assert len(export(run, "openai", variants=["pair", "alone"])[0]) == 2
    assert any("1 of the 1 passes of pair came with its teacher" in note for note in compare(run).notes)


class CountingModel(ScriptedModel):
    """It answers as vLLM does when asked for ids and log-probabilities."""

    def completion(self, request, say):
        whole, turn = super().completion(request, say), len(request["messages"])
        whole["choices"][0] |= {"token_ids": [turn, 8], "logprobs": {"content": [{"logprob": -turn}, {"logprob": 0}]}}
        return whole | {"prompt_token_ids": list(range(turn))}


def test_the_servers_token_ids_and_log_probabilities_are_exported(proctor, suite, export, tmp_path):
    with CountingModel(school()) as model:
        proctor("run", suite, *PAIR, *NO_LIMIT, "--out", "out", env=model.env)
    export(tmp_path / "out", "trl")
    assert [turn["tokens"] for turn in read_lines(tmp_path / "data/turns.jsonl")] == [
        {"prompt_ids": list(range(turn)), "ids": [turn, 8], "logprobs": [-turn, 0]} for turn in (2, 4, 6, 8)
    ]


def made(name="bash", arguments='{"command": "ls"}', id="c"):
    return ToolCall(id=id, name=name, arguments=arguments)


@pytest.mark.parametrize(
    ("parts", "finish", "result", "mask"),
    [
        ([made()], "tool_calls", "Error: exit code 1.\n1 failed", None),
        ([made(arguments="{")], "length", None, "INCOMPLETE_RESPONSE"),
        ([Reasoning(text="In short.", summary=True), made()], "tool_calls", "", "SUMMARY_IS_NOT_RAW_REASONING"),
        ([Reasoning(text="", signature="x"), made()], "tool_calls", "", "OPAQUE_REASONING_UNAVAILABLE"),
        ([Text(text=" ")], "stop", None, "EMPTY_RESPONSE"),
        ([made(), made()], "tool_calls", "", "INVALID_TOOL_CALL"),
        ([made("grep")], "tool_calls", "", "INVALID_TOOL_CALL"),
        ([made(arguments="[]")], "tool_calls", "", "INVALID_TOOL_CALL"),
        ([made(arguments="{}")], "tool_calls", None, "INVALID_TOOL_CALL"),
        ([made()], "tool_calls", None, "MISSING_TOOL_RESULT"),
        ([made("read")], "tool_calls", "Error: no such file", "TOOL_CONTRACT_ERROR"),
    ],
)
def test_masks(parts, finish, result, mask):
    tools = (ToolSpec(name="bash", parameters={"required": ["command"]}), ToolSpec(name="read"))
    prompt, reply = Message.of("user", "Go."), Message(role="assistant", parts=tuple(parts))
    ended = CallEnded(call=1, finish=finish, spend=NO_SPEND, tokens=Tokens(ids=(7,)))
    calls = [Call(CallAsked(call=1, add=(), tools=0), (prompt,), tools, ended, reply)]
    if result is not None:
        answer = Message(role="tool", parts=(ToolResult(call_id="c", content=(Text(text=result),)),))
        calls.append(Call(CallAsked(call=2, add=(), tools=0), (prompt, reply, answer), tools))
    profile = Profile(tools={"bash": ToolProfile(kind="shell"), "read": ToolProfile(kind="read")})
    (turn,) = turns_of(Transcript(tuple(calls)), {1: "teacher"}, profile, reasoning=True)
    assert turn.mask == mask


def test_a_template_that_prints_the_time_spoils_no_receipt(proctor, model, suite, export, tmp_path):
    model.script = school()
    tokenizer = write_tokenizer(tmp_path / "tok", "{{ strftime_now('%f') }}")
    proctor("run", suite, *PAIR, "--tokenizer", tokenizer, "--out", "out")
    assert export(tmp_path / "out", "trl")[1]["dropped"] == []
