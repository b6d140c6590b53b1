"""The grader sees the tree that the agent left, in every sandbox and again at `regrade`."""

import asyncio
import json
import os
from datetime import timedelta
from pathlib import Path

import pytest

import proctor
from proctor.sandboxes import inputs

from support import containers, needs
from support.inprocess import in_own_folder  # noqa: F401
from support.suites import write_files

SEEDS = int(os.environ.get("PROCTOR_TEST_SEEDS", "4"))
SET_UP = 'set_up = "mkdir made; echo x > made/a; echo y >> b.txt"\n'
SANDBOXES = {
    "folder": ({"sandbox": "bubblewrap"}, ""),
    "overlay": ({"sandbox": "bubblewrap", "overlay_min_files": 1}, ""),
    "none": ({"sandbox": "none"}, ""),
    "set-up": ({"sandbox": "bubblewrap"}, SET_UP),
    "container": ({"sandbox": "docker"}, f'image = "{containers.DEBIAN}"\n'),
    "layer": ({"sandbox": "docker", "overlay_min_files": 1}, f'image = "{containers.DEBIAN}"\n{SET_UP}'),
}
INPUT = {".gitignore": "lib/\n*.o\nbuild\n", "a": "a", "b.txt": "b", "lib/x.o": "x", "src/deep/c": "c", "run": "#!"}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PROCTOR_CACHE", str(tmp_path / "cache"))
    yield
    asyncio.run(inputs.prune(timedelta()))


@pytest.mark.parametrize("kind", SANDBOXES)
def test_random_operations_leave_the_grader_the_same_tree(kind):
    settings, toml = SANDBOXES[kind]
    containers.need() if settings["sandbox"] == "docker" else needs.bubblewrap()
    program = Path(__file__).with_name("operations.py").read_text()
    toml += f"variables = {{ PROGRAM = {json.dumps(program, ensure_ascii=False)} }}\n"
    toml += """[[grade]]\ntype = "command"\nrun = 'python3 -c "$PROGRAM" show | md5sum'\n"""
    for seed in range(SEEDS // 4 or 1 if kind == "layer" else SEEDS):
        files = {f"input/{name}": text for name, text in INPUT.items()}
        task = write_files(f"suite/seed-{seed}", files | {"prompt.md": f"{kind} {seed}"})
        (task / "input/empty").mkdir()
        (task / "input/run").chmod(0o755)
        (task / "input/link").symlink_to("src")
    write_files("suite", {"suite.toml": toml})
    command = 'python3 -c "$PROGRAM" act "$(cat $PROCTOR_PROMPT_FILE)" | tee /dev/stderr | md5sum'
    run = proctor.run("suite", agent="command", command=command, out="run", jobs=2, retries=0, **settings)
    for record in run.regrade().records():
        folder = run.path / "trials" / record.task
        (left,), (tree,) = (list(folder.rglob(name)) for name in ("stdout.log", "stderr.log"))
        assert [grading.grades[0].output for grading in record.gradings] == [left.read_text()] * 2, tree.read_text()
