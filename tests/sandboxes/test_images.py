"""Proctor's own tasks with a workspace in their image."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import containers, needs
from support.cli import statuses, wait_until
from support.model import FIX, call, in_turn
from support.suites import write_files, write_suite
from support.users import PROJECT

EXAMPLE = PROJECT / "examples/swe-style"
HISTORY = f"""FROM {containers.DEBIAN}
WORKDIR /repo
RUN git init -q && git config user.name A && git config user.email a@localhost \\
 && echo bug > f && git add f && git commit -qm Start && git tag old \\
 && echo the-answer > f && git commit -qam Fix && git tag new && git branch later && git reset -q --hard old \\
 && echo the-answer too > f && git stash -q
"""


@pytest.fixture(autouse=True)
def _engine(proctor):
    containers.need(proctor)


def test_the_example_gives_a_patch_that_git_applies(proctor, tmp_path):
    dockerfile = shutil.copytree(EXAMPLE, tmp_path / "suite") / "chunk-remainder/environment/Dockerfile"
    dockerfile.write_text(dockerfile.read_text().replace("python:3.12", containers.DEBIAN))
    report = proctor.run("suite", "--agent", "oracle", "--agent", "noop", "--no-precheck")
    assert {t["variant"]: t["status"] for t in report["trials"]} == {"oracle": "passed", "noop": "failed"}
    (patch,) = [path for path in (tmp_path / "out").rglob("changes.patch") if path.stat().st_size]
    subprocess.run(["git", "apply", patch], cwd=dockerfile.parent / "project", check=True)
    assert "len(items), size" in (dockerfile.parent / "project/batching/__init__.py").read_text()


def test_the_history_holds_nothing_after_the_starting_commit(proctor, tmp_path):
    task = {"prompt.md": "Look.", "environment/Dockerfile": HISTORY}
    write_files(
        tmp_path / "task", task | {"task.toml": 'workdir = "/repo"\ngrade = [{type = "command", run = "true"}]'}
    )
    look = "git cat-file --batch-all-objects --batch; git reflog --all; echo tags: $(git tag) $(git status -s)."
    proctor.run("task", "--agent", "command", "--command", look, "--no-precheck")
    seen = next((tmp_path / "out").rglob("stdout.log")).read_text(errors="replace")
    assert "Start" in seen and "tags: old ." in seen
    assert "the-answer" not in seen and "Fix" not in seen


def solve_with_file_tools(proctor, model, tmp_path):
    looks = (call("write", path="a/é b", content="x"), call("ls", path="."), call("read", path="../etc"))
    model.script = in_turn(*looks, FIX)
    files = {"task.toml": f'image = "{containers.BUSYBOX}"', "expected/a/é b": "x"}
    report = proctor.run(write_suite(tmp_path / "suite", files=files), "--model", "openai/m", "--no-precheck")
    assert statuses(report) == ["passed"]
    results = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    assert "calc.py" in results[1] and "outside the workspace" in results[2]


def test_file_tools_work_in_an_image_with_only_busybox(proctor, model, tmp_path):
    solve_with_file_tools(proctor, model, tmp_path)


@pytest.fixture
def podman():
    """A private Podman with the busybox image. Its paths must be short."""
    needs.program("podman")
    if os.geteuid():
        pytest.skip("Podman is tested as root")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        settings = '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n'
        write_files(folder, {"containers.conf": settings})
        line = ["podman", "--root", folder / "root", "--runroot", folder / "run", "--tmpdir", folder / "tmp"]
        line += ["--runtime", "runc", "--cgroup-manager", "cgroupfs", "--events-backend", "none"]
        line += ["--storage-driver", "vfs", "system", "service", "--time", "0", f"unix://{folder}/api"]
        variables = {"PATH": os.environ["PATH"], "CONTAINERS_CONF": str(folder / "containers.conf")}
        with subprocess.Popen(["unshare", "--net", "--mount", *line], env=variables) as service:
            try:
                wait_until((folder / "api").exists)
                containers.docker("save", "--output", folder / "image.tar", containers.BUSYBOX)
                containers.docker("--host", f"unix://{folder}/api", "load", "--input", folder / "image.tar")
                yield f"unix://{folder}/api"
            finally:
                service.terminate()


def test_podman_runs_a_harbor_task_with_the_endpoint(podman, proctor, model, tmp_path):
    containers.harbor_task(tmp_path / "task", environment='network_mode = "no-network"\nmemory_mb = 64')
    ask = """wget -Y off -qO- --header "Authorization: Bearer $OPENAI_API_KEY" --post-data \\
        '{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}' $OPENAI_BASE_URL/chat/completions"""
    command = f"{ask} && echo 42 > answer; echo '{{\"reward\": 0}}' > /logs/verifier/reward.json; sleep 777 >&- 2>&- &"
    flags = ("--agent", "command", "--command", command, "--model", "openai/m", "--no-precheck", "--retries", 0)
    report = proctor.run("task", *flags, env={"DOCKER_HOST": podman})
    assert (statuses(report), len(model.requests)) == (["passed"], 1)
    assert not containers.docker("--host", podman, "ps", "-aq")
