"""A task's hashes are a promise: never edit these suites or hashes.json to make a test pass.

`resume`, `regrade` and `compare` match tasks by them, across releases. hashes.json holds what Proctor 0.1.0 gave.
Together the tasks set every field that a reader can set, so a field that is renamed or moved changes a hash.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import containers
from support.inprocess import in_own_folder, planned  # noqa: F401
from support.suites import write_files

PINS = json.loads(Path(__file__).with_name("hashes.json").read_bytes())


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def edit(name):
    return {"prompt.md": f"Mend {name}.\n", f"input/{name}": "helo\n", f"expected/{name}": "hello\n"}


CONTAINERS = {
    **under("image", edit("a.txt")),
    "image/solution/solve.sh": "echo hello > a.txt\n",
    "image/tests/check.sh": "grep hello a.txt\n",
    "image/data/table.csv": "1,2\n",
    "image/notes.md": "Mind the spelling.\n",
    "image/task.toml": """
        image = "example/tools:1"
        timeout = "90s"
        workdir = "/src"
        network = "open"
        docker_network = "lab"
        variables = { MODE = "quick" }
        mounts = { "/data" = "data" }
        set_up = "make ready"
        set_up_timeout = "3m"
        gpus = 2
        grading_gpus = 1
        shared_memory_mb = 512
        git = true
        install = [{ source = "notes.md", target = "~/notes.md" }]
        grade = [{ type = "command", run = "sh check.sh", timeout = 30, last_line = "hello" }, { type = "files" }]
        limits = { cpus = 1.5, memory_mb = 256, processes = 64, storage_mb = 1024 }
        sizes = { changes_mb = 1, changed_files = 2, workspace_mb = 3, disk_mb = 4, output_mb = 5, processes = 32 }
    """,
    "built/prompt.md": "Write a report.\n",
    "built/environment/Dockerfile": "FROM example/tools:1\nCOPY seed /\n",
    "built/environment/seed": "1\n",
    "built/task.toml": """
        set_up = "true"
        network = ["example.org", "*.example.com"]
        grade = [{ type = "artifacts", files = ["log.md", { path = "report.md", contains = "42" }] }]
    """,
}
DEFAULTS = {"suite.toml": 'timeout = "5m"\ngit = true\n', **under("plain", edit("a.txt"))}
OH_MY_PI = under("typo", edit("a.ts") | {"metadata.json": '{"mutation_type": "swap", "difficulty": "easy"}'})
THREE_EDITS = under("a", edit("a.txt")) | under("b", edit("b.txt")) | under("c", edit("src/c.txt"))

EDITBENCH = {
    "run_editbench.py": "".join(f"{name}_PROMPT = 'Do {name}.'\n" for name in ("TASK", "T2", "T3", "T4", "T5")),
    "fixtures/toyproj/main.py": "print('NOT OK')\n",
    "fixtures/expected/main.py": "print('OK')\n",
    **{
        f"fixtures_v2/{task}/{tree}/m.py": f"STATE = '{tree}'\n"
        for task in ("t2_surgical", "t3_blocks", "t4_move", "t5_overhaul")
        for tree in ("workspace", "expected")
    },
    **{f"checks/t{number}_check.py": "print('OK')\n" for number in (3, 4, 5)},
}

ANSWER = {"instruction.md": "Write 42 to answer.\n", "tests/test.sh": "echo 1 > /logs/verifier/reward.txt\n"}
HARBOR = {
    **under("plain", ANSWER | {"task.toml": '[environment]\ndocker_image = "example/tools:1"\n'}),
    **under("sidecar", ANSWER),
    "sidecar/environment/Dockerfile": "FROM example/tools:1\n",
    "sidecar/environment/docker-compose.yaml": "services:\n  store:\n    image: example/store:1\n",
    "sidecar/solution/solve.sh": "echo 42 > answer\n",
    "sidecar/tests/Dockerfile": "FROM example/tools:1\nCOPY test.sh /tests/\n",
    "sidecar/task.toml": """
        artifacts = ["answer", { source = "/var/store", service = "store", exclude = ["*.tmp"] }]
        agent = { timeout_sec = 120, user = "worker", network_mode = "no-network" }
        solution.env = { SPEED = 2 }

        [environment]
        build_timeout_sec = 900
        cpus = 2
        memory = "1G"
        storage_mb = 2048
        gpus = 1
        gpu_types = ["H100"]
        workdir = "/app"
        env = { MODE = "quick", REGION = "${REGION:-north}" }
        network_mode = "allowlist"
        allowed_hosts = ["example.org"]

        [environment.healthcheck]
        command = "true"
        interval_sec = 1
        timeout_sec = 2
        start_period_sec = 3
        start_interval_sec = 4
        retries = 5

        [verifier]
        timeout_sec = 45
        user = 1000
        env = { STRICT = "1" }
        network_mode = "public"
        collect = [{ command = "dump", service = "store", user = "root", timeout_sec = 20 }, { command = "sync" }]
        environment = { cpus = 1, workdir = "/grading" }
    """,
    "steps/environment/seed": "41\n",
    "steps/tests/common.sh": "true\n",
    **under("steps/steps/one", ANSWER | {"solution/solve.sh": "echo 42 > answer\n"}),
    **under("steps/steps/two", ANSWER | {"workdir/setup.sh": "cp answer ready\n"}),
    "steps/task.toml": """
        multi_step_reward_strategy = "final"
        environment.docker_image = "example/tools:1"

        [[steps]]
        name = "one"
        min_reward = 0.5
        artifacts = ["/app/answer"]
        verifier.environment_mode = "separate"

        [[steps]]
        name = "two"
        min_reward = { speed = 0.25 }
        agent = { timeout_sec = 60, network_mode = "allowlist", allowed_hosts = ["example.com"] }
        healthcheck.command = "test -e ready"
    """,
}
HARBOR_OPTIONS = {"reward_key": "speed", "reward_threshold": 0.75, "allow_variables": "REGION", "keep_services": True}


def entry(instance, direction, value):
    metric = {"name": "F1", "is_primary": True, "metric_direction": direction, "sota_score": value}
    return {"dataset_name": instance, "metrics": [metric]}


PACKAGE = {
    "metadata.json": json.dumps(
        {"performance_entries": [entry("a", "higher_is_better", "0.80 ± 0.01"), entry("b", "lower_is_better", 3)]}
    ),
    "problem/README.md": "Predict y.\n",
    "problem/data_description.md": "One column.\n",
    "problem/data/a/x.csv": "1\n",
    "evaluation/evaluator.py": "def run_evaluation():\n    return {}\n",
    "paper.pdf": "A paper.\n",
    "preprocessed/text.md": "Its text.\n",
}
IMAGE = {
    "environment/Dockerfile.v3": "FROM naturebench-base:v3\nENV SEED=1\nCOPY needs.txt /\nRUN pip install -r needs.txt",
    "environment/needs.txt": "numpy\n",
}
PACKAGES = under("bare", PACKAGE) | under("image", PACKAGE | IMAGE)
SCORED_OPTIONS = {
    "mode": "reproduce",
    "base_image": "example/base:1",
    "setup_timeout": "1h",
    "task_gpus": 2,
    "shared_memory_mb": 1024,
    "limits": {"cpus": 4, "memory_mb": 8192},
    "sizes": {"output_mb": 64},
    "evaluator_python": "/opt/python",
    "evaluator_image": "example/evaluator:1",
    "evaluator_timeout": "5m",
    "max_submissions": 10,
    "max_failures_in_a_row": 3,
    "max_paused": "20m",
    "continuations": 2,
    "judge_model": "openai/judge",
}
SIDECAR = {"proxy_mode": "sidecar", "proxy_container": "proxy", "proxy_network": "lab", "base_image": "example/base:1"}
EMBEDDED = {"proxy_mode": "embedded", "proxy_bundle": "bundle", "base_image": "example/base:1"}


def smoke(**keys):
    run = {"id": "run", "tier": "required", "command": "run", "source": "a.prose.md", "expectedOutputs": ["answer"]}
    test = run | {"id": "test", "command": "test", "workspaceSources": ["b.prose.md"], "inputs": {"topic": "tides"}}
    cases = [run | keys, test | {"timeoutSeconds": 60, "maxTurns": 4}]
    files = {
        "manifest.json": json.dumps({"version": 1, "cases": cases}),
        "a.prose.md": "### Returns\n\n- `answer`: has `own-smoke-pass`\n\n### Expects Not\n\n- `error.md`: exists\n",
        "b.prose.md": "Another program.\n",
    }
    return under("tests/open-prose/smoke", files) | {"skills/open-prose/SKILL.md": "A stand-in.\n"}


CASES = {
    "native": (edit("a.txt"), {}),
    "native in containers": (CONTAINERS, {}),
    "native with a suite's defaults": (DEFAULTS, {}),
    "native with another comparison": (edit("a.txt"), {"compare": "lines"}),
    "oh-my-pi": (OH_MY_PI, {}),
    "batch": (THREE_EDITS, {"batch": True}),
    "editbench": (EDITBENCH, {}),
    "harbor": (HARBOR, {}),
    "harbor with options": (HARBOR, HARBOR_OPTIONS),
    "naturebench": (PACKAGE, {}),
    "naturebench in reproduce mode": (PACKAGE, {"mode": "reproduce"}),
    "naturebench replayed": (PACKAGES, {}),
    "naturebench with options": (PACKAGES, SCORED_OPTIONS),
    "naturebench built": (PACKAGES, {"image_mode": "build", "skip_judge": True}),
    "naturebench with the host's proxy": (PACKAGES, {"proxy_mode": "host"}),
    "naturebench with a sidecar proxy": (PACKAGES, SIDECAR),
    "naturebench with an embedded proxy": (PACKAGES, EMBEDDED),
    "smoke of May": (smoke(), {}),
    "smoke of July": (smoke(outputRoot="world-model"), {}),
}
WITH_IMAGES = (CONTAINERS, HARBOR, PACKAGES)

READER = """
from proctor.plugin import GraderSpec, Reader, Step, Suite, Task, Tree

class Lessons(Reader):
    @classmethod
    def recognises(cls, root):
        return (root / "lessons").is_dir()

    def read(self, options):
        start, end = (Tree.scan(self.root / "lessons" / name) for name in ("input", "expected"))
        health = dict(command="true", interval=1, timeout=2, start_period=3, start_interval=4, retries=5)
        first = Step(prompt="Look.", graders=(GraderSpec(type="files"),), expected=start)
        second = Step(
            prompt="Mend it.",
            graders=(GraderSpec(type="files", compare="lines"),),
            name="mend",
            timeout=30,
            expected=end,
            given=start,
            set_up={"command": "touch ready"},
            health=health,
            network=["example.org"],
        )
        task = Task(id="lesson", steps=(first, second), input=start, shared_conversation=True, max_turns=7)
        return Suite(name=self.name, format="lessons", tasks=(task,))
"""
PLAN = """
import json, proctor
tasks = proctor.dry_run("suite", format="lessons", agent="noop", sandbox="none").manifest.tasks
print(json.dumps({task.id: {"hash": task.hash, "given_hash": task.given_hash} for task in tasks}))
"""


@pytest.fixture(autouse=True)
def _apart_from_this_machine(monkeypatch):
    """NatureBench's reader takes these variables into its tasks."""
    for name in ("JUDGE_MODEL", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("case", CASES)
def test_each_readers_hashes_never_change(case):
    files, settings = CASES[case]
    suite = write_files("suite", files)
    if settings is EMBEDDED:
        (write_files("bundle", {"clash": "#!/bin/sh\n", "config/config.yaml": ""}) / "clash").chmod(0o755)
    # Even a dry run looks for the engine, if a task has an image.
    if has_image := any(files is chosen for chosen in WITH_IMAGES):
        containers.need()
    tasks = planned(suite, agent="noop", sandbox="docker" if has_image else "none", **settings).tasks
    assert {task.id: {"hash": task.hash, "given_hash": task.given_hash} for task in tasks} == PINS[case]


def test_the_hashes_of_another_packages_tasks_never_change(proctor, tmp_path):
    package = {
        "lessons.py": READER,
        "lessons-1.dist-info/METADATA": "Name: lessons\nVersion: 1\n",
        "lessons-1.dist-info/entry_points.txt": "[proctor.readers]\nlessons = lessons:Lessons\n",
    }
    site = write_files(tmp_path / "site", package)
    write_files("suite/lessons", edit("a.txt"))
    # A process looks for other packages only once, so this needs a new one.
    program = [sys.executable, "-c", PLAN]
    environment = proctor.env | {"PYTHONPATH": str(site)}
    printed = subprocess.run(program, env=environment, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(printed) == PINS["another package"]
