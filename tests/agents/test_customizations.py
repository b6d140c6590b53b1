"""Instructions, skills and MCP servers: reading them, and the built-in agent's use of them."""

import json
import subprocess
from pathlib import Path

import pytest

import proctor

from support import containers, needs
from support.customizations import ANSWER, BODY, DESCRIPTION, LOOKED_UP, RULE, write_experiment
from support.inprocess import in_own_folder, planned, refusal, run_command  # noqa: F401
from support.model import FIX, ScriptedModel, call, in_turn
from support.suites import write_files, write_suite

OWN_RULE = "Never touch the migrations."
OWN_FILES = {"AGENTS.md": OWN_RULE, "lib/CLAUDE.md": "Nested.", ".claude/rules/a.md": "Rule.", "docs/agents.md": "Doc."}
REPOSITORY = {f"{tree}/{name}": text for tree in ("input", "expected") for name, text in OWN_FILES.items()}


@pytest.fixture
def model(monkeypatch):
    with ScriptedModel() as served:
        for name, value in served.env.items():
            monkeypatch.setenv(name, value)
        yield served


def results(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]


def test_a_skill_is_listed_and_loaded_on_demand_with_file_tools_alone(model, suite):
    files = ("SKILL.md", "references/sums.md", "evals/evals.json")
    model.script = in_turn(*(call("skill", name="review", file=file) for file in files), FIX)

    (trial,) = proctor.run(write_experiment(".", ["instructions", "skills"]), model="openai/m").trials

    assert (trial.status, trial.sandbox, trial.changed, trial.caveats) == ("passed", None, ("calc.py",), ())
    system = model.requests[0]["messages"][0]["content"]
    assert RULE in system and f"- review: {DESCRIPTION}" in system and BODY not in system
    body, reference, refused, _ = results(model)
    assert body.startswith("---\nname: review\n") and BODY in body and reference == "Carry the one.\n"
    assert refused.endswith("It has: SKILL.md, references/sums.md.")


def test_a_server_runs_in_the_sandbox_and_no_eval_enters_it(model, suite):
    needs.bubblewrap()
    look = call("bash", command="cat ~/.agents/skills/review/references/*; grep -rl 'in the eval[s]' ~ .; true")
    ask = [call("mcp__docs__look_up", word=word) for word in ("add", "a word that it dies of", "add")]
    model.script = in_turn(look, *ask, FIX)

    (trial,) = proctor.run(write_experiment("."), model="openai/m", tools="bash,replace").trials

    assert (trial.status, trial.changed) == ("passed", ("calc.py",))
    assert results(model)[:2] == ["Carry the one.\n", LOOKED_UP]
    assert all(result.startswith("Error: ") for result in results(model)[2:4])
    assert trial.caveats == ("The MCP server docs ended while the agent needed it.",)
    assert ANSWER not in json.dumps(model.requests)


def test_a_server_that_does_not_start_is_an_error_before_any_call(model, suite):
    needs.bubblewrap()
    experiment = write_experiment(".")
    Path("glossary.py").write_text("import no_such_library")

    (trial,) = proctor.run(experiment, model="openai/m").trials

    assert trial.status == "error" and not model.requests
    assert "the MCP server docs did not start" in trial.error and "no_such_library" in trial.error


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({}, [OWN_RULE]),
        ({"repo_instructions": False}, []),
        ({"instructions": "rules.md"}, [RULE, OWN_RULE]),
        ({"instructions": "rules.md", "repo_instructions": False}, [RULE]),
        ({"instructions": "suite/task-0/input/AGENTS.md"}, [OWN_RULE]),
    ],
)
def test_instructions_join_the_repositorys_own(model, settings, shown):
    write_files(".", {"rules.md": RULE.encode("utf-16")})

    (trial,) = proctor.run(write_suite("suite", files=REPOSITORY), model="openai/m", **settings).trials

    assert (trial.status, trial.changed, trial.caveats) == ("passed", ("calc.py",), ())
    assert model.requests[0]["messages"][0]["content"].split("\n\n")[2:] == shown


def test_a_run_from_before_agents_md_was_read_goes_on_without_it(model):
    proctor.run(write_suite("suite", files=REPOSITORY), model="openai/m", out="out")
    manifest = json.loads(Path("out/manifest.json").read_text())
    del manifest["order"]["agent_defaults"]["builtin"]["read_agents_md"]
    del manifest["variants"][0]["variant"]["options"]["read_agents_md"]
    Path("out/manifest.json").write_text(json.dumps(manifest))
    subprocess.run(["rm", "-r", "out/trials"], check=True)
    model.requests.clear()

    assert proctor.load("out").resume().trials[0].status == "passed"
    assert model.requests and OWN_RULE not in json.dumps(model.requests)
    assert proctor.run("suite", replay="out").trials[0].status == "passed"


@pytest.mark.parametrize("sandbox", ["bubblewrap", "docker"])
def test_hidden_instruction_files_are_no_change_and_graders_still_have_them(sandbox):
    image = f'image = "{containers.DEBIAN}"\n' if sandbox == "docker" else ""
    containers.need() if image else needs.bubblewrap()
    grade = '[[grade]]\ntype = "files"\n[[grade]]\ntype = "command"\nrun = "grep migrations AGENTS.md"\n'
    suite = write_suite("suite", files=REPOSITORY | {"task.toml": image + grade})
    checks = 'test "$(find . -name "*.md")" = ./docs/agents.md'
    if not image:
        git = "git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm a"
        subprocess.run(git, shell=True, cwd="suite/task-0/input", check=True)
        checks = f'test -z "$(git status -s 2>&1)" && git checkout -q . && {checks}'

    (trial,) = run_command(suite, f"{checks} && sed -i s/-/+/ calc.py", repo_instructions=False, sandbox=sandbox).trials

    assert (trial.status, trial.changed) == ("passed", ("calc.py",))


@pytest.mark.parametrize(
    ("file", "named"),
    [("AGENTS.md", "instructions"), ("skills/review/references/sums.md", "skills"), ("glossary.py", "mcp_servers")],
)
def test_their_content_is_part_of_the_variant_and_evals_are_not(suite, file, named):
    def content():
        (variant,) = planned(experiment, model="sim/perfect").variants
        return variant.variant.model_dump(context={"by_content": True})

    experiment = write_experiment(".")
    before = content()
    write_files("skills/review", {"evals/new.json": "[]", "eval_queries.json": "[]"})
    assert content() == before
    write_files(".", {file: "Something else."})
    assert [key for key, value in content().items() if value != before[key]] == [named]


@pytest.mark.parametrize(
    ("settings", "files", "said"),
    [
        ({"agent": "command", "command": "true"}, {}, "the command agent cannot take instructions or skills or mcp"),
        ({"instructions": "nowhere.md"}, {}, "nowhere.md: no such file"),
        ({}, {"AGENTS.md": " \n"}, "AGENTS.md: is blank"),
        ({"skills": "suite"}, {}, "suite: is not a skill"),
        ({}, {"skills/review/SKILL.md": "# Review"}, "SKILL.md: has no description"),
        ({}, {"skills/review/SKILL.md": "---\nname: ../x\ndescription: d\n---\n"}, "not a valid name for a skill"),
        ({"skills": "skills"}, {"skills/b/SKILL.md": "---\nname: review\ndescription: d\n---"}, "both the skill"),
        ({"skills": "."}, {"SKILL.md": "---\nname: all\ndescription: d\n---"}, "which it must not see"),
        ({"out": "skills/review/out"}, {}, "lies inside"),
        ({"mcp_servers": {"a": {"command": "python3 sever.py"}}}, {}, "sever.py does not exist"),
        ({"mcp_servers": {"a": {"url": "http://localhost/mcp"}}}, {}, "so it has no url"),
    ],
)
def test_bad_input_is_refused_before_the_run(suite, settings, files, said):
    experiment = write_experiment(".")
    write_files(".", files)
    assert said in refusal(proctor.run, experiment, model="sim/perfect", **settings)
