"""When a gate runs and when it skips, on real git repositories."""

import json
import os
import subprocess

import pytest

from proctor.api.gates import ci

from support.suites import write_files, write_suite

EXPERIMENT = """
suite = "suite"
variants = [{ agent = "oracle", install = [{ source = "notes/AGENTS.md", target = "AGENTS.md" }] }]
"""
SKILL = 'install = [{ source = "../skill", target = "skill" }]\n'


class Repository:
    def __init__(self, folder, monkeypatch):
        self.folder, self._patch, self._gates = folder / "repo", monkeypatch, 0
        write_suite(self.folder / "suite")
        self.git("init", "-q", "-b", "main")
        files = {"gate.toml": EXPERIMENT, "suite/suite.toml": SKILL, "skill/a.md": "a", "skill/b.md": "b"}
        self.first = self.commit(files | {"notes/AGENTS.md": "x"})
        monkeypatch.chdir(self.folder)

    def git(self, *arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
        env = {"PATH": os.environ["PATH"]}
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.folder, env=env, text=True).strip()

    def commit(self, files):
        write_files(self.folder, files)
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "Change")
        return self.git("rev-parse", "HEAD")

    def gate(self, event=None, payload=None, **settings):
        self._gates += 1
        out, file = self.folder.parent / f"out-{self._gates}", self.folder.parent / "event.json"
        if event:
            file.write_text(json.dumps(payload))
            self._patch.setenv("GITHUB_EVENT_NAME", event)
            self._patch.setenv("GITHUB_EVENT_PATH", str(file))
        gate = ci("gate.toml", out=out, **settings)
        assert json.loads((out / "summary.json").read_text())["status"] == gate.status
        assert (out / "manifest.json").exists() == (gate.status == "pass"), gate.reason
        return gate

    def push(self, files, **settings):
        before = self.git("rev-parse", "HEAD")
        return self.gate("push", {"before": before, "after": self.commit(files)}, **settings)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    return Repository(tmp_path, monkeypatch)


def pull_request(base, head, source="team/project"):
    ours, theirs = {"full_name": "team/project"}, source and {"full_name": source}
    return {"pull_request": {"base": {"sha": base, "ref": "main", "repo": ours}, "head": {"sha": head, "repo": theirs}}}


def test_a_push_runs_only_for_watched_paths(repo, monkeypatch):
    skipped = repo.push({"README.md": "x", "suite-notes.md": "x", "notes/other.md": "x"})
    assert skipped.reason == "no watched path changed (gate.toml, notes/AGENTS.md, skill, suite)"
    assert (skipped.status, skipped.exit_code) == ("skip", 0)
    assert repo.gate(force=True).trigger == "it was forced"
    monkeypatch.setenv("GITHUB_WORKFLOW_REF", "team/project/.github/workflows/gate.yml@refs/heads/main")
    for path in ("suite/task-0/prompt.md", "skill/café menu.md", "notes/AGENTS.md", ".github/workflows/gate.yml"):
        assert repo.push({path: "changed"}).trigger == f"{path} changed"
    assert repo.push({"src/deep/tool.py": "x"}, watch=["src/*.py"]).status == "pass"
    repo.git("mv", "skill/b.md", "moved.md")
    assert repo.push({}).trigger == "skill/b.md changed"


def test_a_pull_request_is_judged_by_its_own_changes(repo):
    moved_on = repo.commit({"skill/a.md": "changed on main"})
    repo.git("checkout", "-q", "-b", "topic", repo.first)
    harmless = repo.commit({"README.md": "x"})
    assert repo.gate("pull_request", pull_request(moved_on, harmless)).changed_files == ("README.md",)
    repo.git("update-ref", "refs/remotes/origin/main", moved_on)
    assert repo.gate("pull_request", pull_request("1" * 40, harmless)).status == "skip"
    repo.commit({"skill/b.md": "changed"})
    head = repo.commit({"README.md": "y"})
    assert repo.gate("pull_request", pull_request(moved_on, head)).trigger == "skill/b.md changed"


@pytest.mark.parametrize("source", ["other/project", None])
def test_a_fork_is_skipped_before_a_key_is_missed(repo, source):
    event = pull_request(repo.first, repo.commit({"skill/a.md": "changed"}), source)
    gate = repo.gate("pull_request", event, agent="builtin", model="openai/m", force=True)
    assert gate.status == "skip" and "fork" in gate.reason


def test_a_fork_can_replay_without_a_key(repo, proctor, model):
    agent = ("--agent", "builtin", "--model", "openai/m")
    proctor("ci", repo.folder / "gate.toml", *agent, "--out", "recorded")
    calls, event = len(model.requests), pull_request(repo.first, repo.first, "other/project")
    (proctor.folder / "event.json").write_text(json.dumps(event))
    fork = {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_EVENT_PATH": "event.json", "OPENAI_API_KEY": ""}
    done = proctor("ci", repo.folder / "gate.toml", *agent, "--replay", "recorded", "--force", env=fork)
    assert "Gate: pass" in done.stdout and len(model.requests) == calls


def test_it_runs_by_hand_outside_ci_and_in_any_doubt(repo):
    head = repo.commit({"README.md": "x"})
    assert repo.gate().trigger == "there is no GitHub event"
    assert repo.gate("workflow_dispatch", {}, changed_files=["README.md"]).trigger == "it was started by hand"
    doubts = [("push", {"before": before, "after": head}) for before in ("0" * 40, "1" * 40, "--stat")]
    for event in [*doubts, ("schedule", {}), ("pull_request", [])]:
        assert "cannot be determined" in repo.gate(*event).trigger


def test_a_shallow_clone_runs_unless_the_push_lists_its_files(repo, monkeypatch, tmp_path):
    head = repo.commit({"README.md": "x"})
    repo.git("clone", "-q", "--depth", "1", repo.folder.as_uri(), str(tmp_path / "shallow"))
    monkeypatch.chdir(tmp_path / "shallow")
    assert "cannot be determined" in repo.gate("pull_request", pull_request(repo.first, head)).trigger
    push = {"before": repo.first, "after": head, "commits": [{"added": ["README.md"], "modified": [], "removed": []}]}
    assert repo.gate("push", push).status == "skip"
    assert repo.gate("push", push | {"forced": True}).status == "pass"


def test_changed_files_can_be_given(repo, proctor):
    def said(files):
        return proctor("ci", "gate.toml", "--changed-files", files, cwd=repo.folder).stdout

    assert "Gate: skip" in said("README.md, docs/a.md")
    assert "Gate: pass" in said("README.md\n./skill/a.md")


@pytest.mark.parametrize(
    "listed",
    ["README.md skill/a.md", '["skill/a.md"]', "a;skill/a.md", "M\tskill/a.md", "\ufeffskill/a.md", "skill\\a"],
)
def test_a_list_in_another_tools_form_never_skips_the_gate(repo, listed):
    assert repo.gate(changed_files=[listed]).status == "pass"


def test_dependabot_is_skipped_only_if_it_has_no_key(repo, model, monkeypatch):
    event = pull_request(repo.first, repo.commit({"skill/a.md": "changed"})) | {"sender": {"login": "dependabot[bot]"}}
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    gate = repo.gate("pull_request", event, agent="builtin", model="openai/m")
    assert gate.status == "skip" and "Dependabot" in gate.reason
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    assert repo.gate("pull_request", event, agent="builtin", model="openai/m").status == "pass"


def test_a_single_path_is_not_read_as_its_characters(repo):
    assert repo.gate(changed_files="skill/new").trigger == "skill/new changed"
    assert repo.gate(changed_files=["src/tool.py"], watch="src").trigger == "src/tool.py changed"
