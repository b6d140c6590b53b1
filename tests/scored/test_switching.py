"""What NatureBench's users bring and expect: config.yaml, task sets in one folder, broken packages, result files."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import yaml

import proctor as api
from proctor.core.errors import BadInput
from proctor.planning.loading import load
from proctor.planning.plan import Planner
from proctor.planning.resuming import plan_resume
from proctor.planning.settings import make_request

from support import needs
from support.model import Say
from support.scored import write_package
from support.scoring import package, python
from support.suites import write_files

RESULT_KEYS = {"task_name", "agent", "model", "mode", "status", "returncode", "duration", "resume_history"}
HISTORY_KEYS = {"run_idx", "is_resume_run", "status", "returncode", "duration", "started_at"}
BEST_KEYS = {
    *("best_attempt", "best_aggregate_improvement", "best_per_instance_improvement", "best_raw_scores"),
    "total_attempts",
}


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def configure(name="config.yaml", own=None, section="run", **keys):
    text = yaml.safe_dump({section: {"data_dir": "data", "out_dir": "out"} | keys, "proctor": own})
    return write_files(".", {name: text}) / name


def entry(run):
    shutil.rmtree("entry", ignore_errors=True)
    api.export(run, "naturebench", "entry")
    results = {path.parent.name: json.loads(path.read_text()) for path in Path("entry").glob("*/*/result.json")}
    sheet = yaml.safe_load(Path("entry/submission.yaml").read_text())
    return results, json.loads(Path("entry/run_summary.json").read_text()), sheet["evaluation"]


def test_task_sets_with_broken_packages_become_one_entry(proctor, model):
    needs.bubblewrap()
    scripts = {"good": python("submit(120)"), "cheat": python("submit(160)") + "; exit 7", "shot": "kill -9 $$"}
    for name in (*scripts, "aimless", "garbled", "hung-up"):
        write_files(package(Path("data/tasks", name)), {"problem/data/go.sh": scripts.get(name, "kill -HUP $$")})
    write_files("data/tasks", {"cheat/problem/README.md": "A shortcut here.", "aimless/metadata.json": "{}"})
    write_files("data/tasks", {"garbled/evaluation/evaluator.py": "def ("})
    model.script = lambda body: Say(json.dumps({"is_valid": "A shortcut here." not in str(body), "reason": "seen"}))
    own = {"command": "echo pass > run.py; . $DATA_DIR/go.sh"}

    write_files(".", {"set.txt": "good\naimless\ngarbled\n"})
    configure(agent="command", tasks="set.txt", max_workers=4, timout=5, own=own)
    assert "not used: timout" in proctor("run", "config.yaml", expect=3).stderr
    # Both files are edited for the next set, as their users do.
    write_files(".", {"set.txt": "cheat\nshot\nabsent\n"})
    configure(agent="command", tasks="set.txt", max_workers=4, own=own)
    assert sorted(task.id for task in api.dry_run("config.yaml").manifest.tasks) == ["absent", "cheat", "shot"]
    proctor("run", "config.yaml", expect=3)

    run = api.load("out")
    overall = run.variants[0].scored.overall
    assert (overall.task_count, overall.valid_count, overall.surpass_sota) == (6, 1, 16.666667)
    assert sum(" cannot run, " in note for note in run.report.notes) == 3
    results, summary, evaluation = entry(run)
    assert {name: (result["status"], result["returncode"]) for name, result in results.items()} == {
        "good": ("success", 0),
        "cheat": ("agent_error", 7),
        "shot": ("killed", 137),
        "aimless": ("incomplete_metadata", None),
        "garbled": ("error", None),
        "absent": ("error", None),
    }
    with open("entry/results.csv") as table:
        assert {row["case_id"]: row["final_status"] for row in csv.DictReader(table)} == {
            name: result["status"] for name, result in results.items()
        }
    assert results["good"].keys() == RESULT_KEYS and results["good"]["resume_history"][0].keys() == HISTORY_KEYS
    assert "metadata.json" in results["aimless"]["metadata_issues"][0]
    assert "SyntaxError" in results["garbled"]["message"]
    summed = {result["task_name"]: result for result in summary.pop("results")}
    assert summary.pop("timestamp") and summary.pop("total_duration") / 6 == summary.pop("average_duration") > 0
    counts = {"total_tasks": 6, "successes": 1, "scored_tasks": 2}
    assert summary == counts | {"average_best_aggregate_improvement": pytest.approx(0.4)}
    assert summed["good"].keys() == RESULT_KEYS | BEST_KEYS | {"judge", "effective_improvement"}
    assert summed["shot"].keys() == RESULT_KEYS | BEST_KEYS
    assert [summed[name]["effective_improvement"] for name in ("good", "cheat")] == [pytest.approx(0.2), None]
    assert (summed["cheat"]["judge"]["is_valid"], summed["cheat"]["best_attempt"]) == (False, 1)
    for said in ("network was closed in 3 tasks", "unusable: aimless, garbled, absent"):
        assert said in evaluation["deviations_from_reference"]

    # The run goes on with its own settings, though the file now describes another.
    configure(agent="claude", model="m", out_dir="elsewhere")
    shutil.copytree("data/tasks/good", "data/tasks/absent")
    assert "2 passed + 2 failed + 2 error" in proctor("resume", "out", expect=3).stdout
    for name in ("aimless", "garbled"):
        shutil.copytree("data/tasks/good", f"data/tasks/{name}", dirs_exist_ok=True)
    proctor("extend", "out", "--task", "*")
    results, summary, evaluation = entry("out")
    assert (summary["total_tasks"], summary["successes"]) == (7, 4)
    assert (results["hung-up"]["status"], results["hung-up"]["returncode"]) == ("agent_error", 129)
    assert "unusable" not in evaluation["deviations_from_reference"]


def test_each_set_keeps_its_gpus_and_sets_join_by_extend_and_merge(tmp_path):
    needs.bubblewrap()
    for name in "abc":
        package(Path("data/tasks", name))
        write_files("task-set", {f"{name}.txt": name})
    keys = {"agent": "command", "skip_judge": True, "own": {"command": "true", "task_gpus": 0, "network": "open"}}
    api.run(configure(tasks="a", **keys))
    configure(tasks="b", gpu_devices="2,3", **keys)
    with pytest.raises(BadInput, match="'seed' is the same for a whole run"):
        api.run("config.yaml", seed=1)
    plan = plan_resume(api.extend("out").manifest, {}, Planner("id", tmp_path), None)
    assert [plan.machine_for(name).gpus for name in "ab"] == [(), ("2", "3")]
    results, _, evaluation = entry(api.merge("out", api.run("config.yaml", task_set="c", out="more"), out="all"))
    assert sorted(results) == ["a", "b", "c"] and "network" not in evaluation["deviations_from_reference"]


def test_a_configuration_gives_settings_and_flags_override_it(tmp_path):
    for name in ("a", "b[1]", "b1"):
        write_package(Path("data/tasks", name), files={"environment/Dockerfile.v3": "FROM base"})
    write_files(".", {"configs/task-set/cpu.txt": "a", "shared.txt": '# small\n{"task_name": "b[1]"}\n'})
    keys = {"tasks": "cpu", "agent": "gemini", "model": "org/m", "timeout": 600, "gpu_devices": 0, "eval_port": 1}
    keys |= {"shared_gpu_device": 1, "shared_gpu_task_file": "shared.txt", "gpu_skip_busy_util": 50, "proxy_mode": None}
    file = configure("configs/c.yml", solve_args=["--", "--shared-gpu-slots=2", "--skip-judge", "--odd", "1"], **keys)
    file.write_text(file.read_text(), encoding="utf-16", newline="\r\n")
    loaded = load(request := make_request(file, {}), tmp_path)
    settings, [task] = loaded.settings, loaded.suite.tasks
    assert [request.experiment[key] for key in ("agent", "model", "timeout")] == ["gemini-cli", "gemini/org/m", 600]
    assert (settings.out, settings.jobs, settings.gpu_busy_percent) == (tmp_path / "out", 1, 50)
    assert [settings.pool_for(name) for name in ("b[1]", "b1")] == [(("1",), 2), (("0",), 1)]
    assert (task.id, len(task.steps[0].graders), task.environment.build) == ("a", 1, None)
    assert ["eval_port" in request.notes[0], "odd" in request.notes[1]] == [True, True]
    loaded = load(make_request(file, {"jobs": 3, "tasks": ["b1"]}), tmp_path)
    assert (loaded.settings.jobs, [task.id for task in loaded.chosen()]) == (3, ["b1"])

    login = make_request(configure(section="solve", agent="codex", model="m", codex_auth_mode="device-auth"), {})
    assert [login.experiment.get(key) for key in ("image_mode", "login", "cli_model", "model")] == [
        *("build", "~/.codex", "m", None)
    ]


@pytest.mark.parametrize(
    ("line", "flags"), [('task_set = "set.txt"', {"tasks": ["a*"]}), ('tasks = ["a*"]', {"task_set": ["set.txt"]})]
)
def test_a_flag_narrows_the_other_list_of_an_experiment(tmp_path, line, flags):
    for name in ("a1", "a2", "b1"):
        write_package(Path("data", name))
    write_files(".", {"set.txt": "a1\nb1\n", "e.toml": f'suite = "data"\n{line}\n'})
    assert [task.id for task in load(make_request(Path("e.toml"), flags), tmp_path).chosen()] == ["a1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("run: {dry_run: true}", "sets dry_run"),
        ("run: {download_only: true}", "downloads no data"),
        (
            "run: {out_dir: o, resume_tasks: [a], force_fresh: [b], timeout: 9}",
            "resume o --task a --afresh b --timeout 9",
        ),
        ("run: {shared_gpu_device: 0}", "needs a shared_gpu_task_file"),
        ("run: {max_workers: many}", "max_workers: "),
        ("run: {model: a, model: b}", "sets model 2 times"),
        ("run: [", "not valid YAML"),
        ("", "key: value"),
        ("services: {a: b}", "none of NatureBench's keys"),
    ],
)
def test_a_configuration_that_cannot_start_a_run_says_why(text, cause):
    with pytest.raises(BadInput, match=cause):
        api.run(write_files(".", {"config.yaml": text}) / "config.yaml")


def test_a_copy_of_the_evaluators_files_is_noted_and_a_bad_dockerfile_stops_no_other_task():
    lines = {"open": "problem/README.md", "leaky": "evaluation/evaluator.py", "lost": "tool", "staged": "--from=x y"}
    for name, line in lines.items():
        write_package(Path("data", name), files={"environment/Dockerfile.v3": f"FROM base\nCOPY {line} /x"})
    tasks = {task.id: task for task in api.load_suite("data").tasks}
    assert [name for name, task in tasks.items() if task.problem] == ["staged"] and not tasks["open"].notes
    assert "copies evaluation/evaluator.py into the agent's" in tasks["leaky"].notes[0]
    assert "COPY of tool is left out" in tasks["lost"].notes[0]
