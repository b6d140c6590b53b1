import json

import pytest

from support.model import FIX, Say, in_turn
from support.suites import write_files, write_suite

REPOSITORY = {"input/AGENTS.md": "OWN RULES", "expected/AGENTS.md": "OWN RULES"}


@pytest.fixture(autouse=True)
def files(tmp_path):
    write_suite(tmp_path / "suite", files=REPOSITORY)
    write_files(tmp_path, {"old/AGENTS.md": "OLD RULES", "new/AGENTS.md": "NEW RULES"})


def rules_seen(model):
    return {tuple(w for w in ("OWN", "OLD", "NEW") if f"{w} RULES" in json.dumps(sent)) for sent in model.requests}


def test_each_instruction_file_makes_a_variant_and_replaces_the_repositorys_own(proctor, model):
    model.script = lambda request: in_turn(FIX)(request) if "NEW RULES" in json.dumps(request) else Say("No.")
    # The files are named from the current folder, and not from the experiment's.
    write_files(proctor.folder, {"elsewhere/e.toml": 'suite = "../suite"\ninstructions = "../old/AGENTS.md"'})
    flags = [word for file in ("old/AGENTS.md", "new/AGENTS.md", "none") for word in ("--instructions", file)]
    report = proctor.run("elsewhere/e.toml", "--model", "openai/m", *flags)
    assert {row["name"]: row["pass_rate"] for row in report["variants"]} == {
        "instructions=old/AGENTS.md": 0,
        "instructions=new/AGENTS.md": 1,
        "instructions=none": 0,
    }
    assert rules_seen(model) == {("OLD",), ("NEW",), ()}
    assert "6 planned = 2 passed" in proctor("extend", "out", "--repeats", 2, cwd=proctor.folder).stdout


@pytest.mark.parametrize(
    ("flags", "seen"),
    [
        (["--instructions", "new/AGENTS.md"], ("NEW",)),
        (["--instructions", "none"], ()),
        (["--instructions", "new/AGENTS.md", "--set", "repo_instructions=true"], ("OWN", "NEW")),
    ],
)
def test_one_instruction_file_makes_one_variant(proctor, model, flags, seen):
    assert len(proctor.run("suite", "--model", "openai/m", *flags)["variants"]) == 1
    assert rules_seen(model) == {seen}


def test_a_gate_watches_the_instruction_files(proctor, model):
    flags = ["--model", "openai/m", "--instructions", "old/AGENTS.md", "--instructions", "new/AGENTS.md"]
    proctor("ci", "suite", *flags, "--changed-files", "new/AGENTS.md", "--out", "out")
    assert json.loads((proctor.folder / "out/summary.json").read_text())["status"] == "pass"


def test_a_key_that_is_set_twice_gets_a_warning(proctor):
    flags = ["--model", "sim/perfect", "--dry-run", "--set", "instructions=old/AGENTS.md"]
    assert proctor("run", "suite", *flags, *flags[-2:]).stderr == ""
    done = proctor("run", "suite", *flags, "--set", "instructions=new/AGENTS.md")
    assert "gives instructions more than once" in done.stderr and "1 variant" in done.stdout
