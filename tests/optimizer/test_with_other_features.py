"""`proctor optimize` with further tries, with a suite from git, and on a file that `run` also uses."""

import json
import threading

import pytest

import proctor as api

from support import needs
from support.model import Fail, Say, call
from support.optimizing import EXPERIMENT, MARK, World, write_project
from support.repositories import Repository
from support.skills import judge
from support.suites import write_files

TARGET = ("--target", "AGENTS.md", "--out", "out")
REFLECTOR = ("--reflect-model", "openai/reflector")


def obedient(request):
    if request["model"] == "reflector":
        return Say(f"```\n{World.rule}\n```")
    return Say(MARK if World.rule in json.dumps(request["messages"]) else "Done.")


def test_the_reflector_sees_only_the_try_that_was_blind_to_the_tests(proctor, model, tmp_path):
    needs.bubblewrap()
    write_project(tmp_path, 10)
    files = {
        "tests/check.sh": "echo 'wanted 4711'; exit 1\n",
        "task.toml": 'tries = 2\n[[grade]]\ntype = "command"\nname = "unit"\nrun = "sh check.sh"\n',
    }
    for task in (tmp_path / "tasks").iterdir():
        write_files(task, files)

    def script(request):
        last = request["messages"][-1]
        if request["model"] == "reflector":
            return Say("No idea.")
        if last["role"] == "user" and "4711" in last["content"]:
            return call("write", path="answer.txt", content="4711")
        return Say("Wrote 4711." if last["role"] == "tool" else "A blind guess.")

    model.script = script
    proctor("optimize", "experiment.toml", *TARGET, *REFLECTOR, "--no-precheck", "--max-trials", 20)
    assert "answer.txt" in json.dumps(model.requests)
    prompt = json.loads((tmp_path / "out/reflections.jsonl").read_text().splitlines()[0])["prompt"]
    assert "4711" not in prompt
    assert [prompt.count(shown) for shown in ("A blind guess.", "It made 2 tries", "Failed check: unit")] == [3] * 3


def test_a_judges_cost_between_tries_is_reported_after_an_outage(proctor, model, tmp_path):
    experiment = 'suite = "tasks"\nmodel = "openai/agent"\ninstructions = "AGENTS.md"\ntries = 2\n'
    price = "price = { input = 1.0, output = 1.0 }\n"
    graded = f'[[grade]]\ntype = "judge"\nmodel = "openai/judge"\nassertions = ["Says {MARK}"]\n{price}'
    write_project(tmp_path, 8, f"{price}{experiment}{graded}[providers.openai]\nhttp_retries = 0\n")
    write_files(tmp_path, {"AGENTS.md": f"Be brief.\n\n{World.rule}\n"})
    outage = threading.Semaphore()

    def script(request):
        if request["model"] == "judge":
            return judge(request)
        return Fail(500) if len(request["messages"]) > 2 and outage.acquire(blocking=False) else obedient(request)

    model.script = script
    proctor("optimize", "experiment.toml", *TARGET, "--sections", "--no-precheck")
    spend = json.loads((tmp_path / "out/result.json").read_text())["trial_spend"]
    assert spend["cost_usd"] == pytest.approx(sum(model.tokens.values()) / 1e6)


def test_a_suite_from_git_stays_at_its_commit(proctor, model, tmp_path):
    repository = Repository(tmp_path / "remote")
    write_project(repository.path, 10)
    for task in repository.path.glob("tasks/t*"):
        write_files(task, {"task.toml": f'[[grade]]\ntype = "behaviour"\nreply = "{MARK}"\n'})
    repository.commit("Add tasks", {})
    commit = repository.git("rev-parse", "HEAD")
    write_files(tmp_path, {"AGENTS.md": "Be brief.\n"})
    agent = ("--model", "openai/agent", "--set", "instructions=AGENTS.md", "--set", "providers.openai.http_retries=0")
    command = ("optimize", f"{repository.path.as_uri()}@main#tasks", *TARGET, *REFLECTOR, *agent, "--retries", 0)
    model.script = lambda request: Fail(500) if World.rule in json.dumps(request) else obedient(request)
    proctor(*command, expect=3)
    repository.commit("Reword a task", {"+tasks/t00/prompt.md": "Please.\n"})
    model.script = obedient
    proctor(*command)
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert result["verdict"] == "better" and any(commit[:7] in note for note in result["notes"])
    assert [revision.commit for revision in api.load(tmp_path / "out/runs/test").report.revisions] == [commit]


def test_one_file_names_the_reflector_and_also_serves_a_run(proctor, model, tmp_path):
    table = '[models."openai/reflector"]\ntemperature = 0.25\n'
    write_project(tmp_path, 10, f'reflect_model = "openai/reflector"{EXPERIMENT}{table}')
    model.script = obedient
    assert "AGENTS.md: better" in proctor("optimize", "experiment.toml", *TARGET).stdout
    assert {(r["model"], r.get("temperature")) for r in model.requests} == {("agent", None), ("reflector", 0.25)}
    file, target = tmp_path / "experiment.toml", write_files(tmp_path, {"AGENTS.md": "A.\n\nB.\n"}) / "AGENTS.md"
    assert api.dry_run(file)
    assert api.plan_optimization(file, target=target, out=tmp_path / "new", sections=True).test_trials == 30
    assert api.plan_optimization(file, target=target, out=tmp_path / "new", reflect_model="openai/other").splits.train
    file.write_text(EXPERIMENT + table)
    assert api.plan_optimization(file, target=target, out=tmp_path / "new", reflect_model="openai/reflector")
    with pytest.raises(api.BadInput, match="name it as `reflect_model`"):
        api.dry_run(file)
