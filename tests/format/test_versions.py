"""The stored format is a promise: never edit version-1/ or these figures to make a test pass.

version-1/run is what Proctor 0.1.0 wrote against the scripted model, in a run that met outages and a bad key, a
resume of one task, and a regrade.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

import proctor
from proctor.core.manifest import FORMAT_VERSION
from proctor.core.records import TrialKey
from proctor.core.trees import Blob, Change
from proctor.store.directory import RunDirectory

from support.cli import statuses
from support.inprocess import in_own_folder, planned  # noqa: F401
from support.model import Say
from support.suites import TASK, write_files

KEPT = Path(__file__).with_name("version-1")
TRIALS = [
    ("CRLF", "replace", "pending", None, 0, 0),
    ("CRLF", "write", "pending", "interrupted", 1, 0),
    ("menu", "replace", "failed", "finished", 1, 1),
    ("menu", "write", "passed", "finished", 2, 0),
    ("sign", "replace", "error", "error", 1, 0),
    ("sign", "write", "passed", "finished", 1, 0),
]
TOKENS = {"input": 1350, "cache_read": 670, "cache_write": 0, "output": 450}
"""As the scripted model counted them."""


@pytest.fixture(autouse=True)
def _copied(tmp_path):
    shutil.copytree(KEPT, tmp_path, dirs_exist_ok=True)


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def rewrite_manifest(change):
    stored = json.loads(Path("run/manifest.json").read_bytes())
    change(stored)
    Path("run/manifest.json").write_text(json.dumps(stored))


def test_the_report_gives_the_recorded_figures(proctor):
    report = proctor.report("run")
    keys = ("task", "variant", "status", "stop_reason", "attempts", "edit_failures")
    assert [tuple(map(trial.get, keys)) for trial in report["trials"]] == TRIALS
    assert [report[key] for key in ("planned", "passed", "failed", "error", "pending")] == [6, 2, 1, 1, 2]
    assert [(variant["name"], variant["pass_rate"]) for variant in report["variants"]] == [("replace", 0), ("write", 1)]
    assert {key: sum(variant["usage"][key] for variant in report["variants"]) for key in TOKENS} == TOKENS
    dollars = (TOKENS["input"] + TOKENS["cache_read"] + 4 * TOKENS["output"]) / 1e6
    assert sum(variant["cost_usd"] for variant in report["variants"]) == pytest.approx(dollars)


def test_every_event_and_change_is_read():
    run = RunDirectory(Path("run"))
    assert [entry.action for entry in run.history()] == ["run", "stopped", "resume", "regrade", "regraded"]
    folders = [run.attempt(record.key, attempt.number) for record in run.records() for attempt in record.attempts]
    lines = [len((folder.path / "journal.jsonl").read_bytes().splitlines()) for folder in folders]
    assert [len(folder.events()) for folder in folders] == lines and len(folders) == 6
    assert sum(folder.transcript().spend.usage.total for folder in folders) == sum(TOKENS.values())
    for task, variant, word in [("menu", "replace", "hallo"), ("menu", "write", "hello"), ("sign", "write", "hello")]:
        key = TrialKey(task, variant, 0)
        last = run.attempt(key, len(run.record(key).attempts))
        before, after = (Blob(f"A café\n{text}\n".encode()) for text in ("helo", word))
        assert last.load_changes(0) == (Change(f"{task}.txt", before, after),)
        assert last.patch(0).endswith(f"-helo\n+{word}\n".encode())
        uses = last.transcript().tool_uses()
        assert "A café" in uses[0].result.text and word in uses[-1].call.arguments and uses[-1].result


def test_it_is_compared_and_exported():
    (pair,) = proctor.compare("run").pairs
    assert (pair.difference, pair.verdict) == (-1, "inconclusive")
    for name in ("html", "csv", "jsonl", "atif", "openai"):
        proctor.export("run", name, f"exported/{name}")
    with open("exported/csv", encoding="utf-8-sig") as table:
        assert [row["status"] for row in csv.DictReader(table)] == [trial[2] for trial in TRIALS]
    assert len(files_in("exported/atif")) == 5
    assert b"Mend the spelling in sign.txt." in b"".join(files_in("exported/openai").values())
    page = Path("exported/html").read_bytes()
    assert page.count(b'id="part-trial-') == 6 and b"+hallo" in page and b"no such words here" in page


def test_it_is_resumed_and_regraded(proctor, model):
    model.script = lambda request: Say("I give up.")
    proctor("resume", "run", "--suite", "suite")
    proctor("regrade", "run")
    assert statuses(proctor.report("run")) == ["passed" if trial[2] == "passed" else "failed" for trial in TRIALS]


def test_keys_that_a_later_release_adds_are_passed_over():
    def add(manifest):
        manifest["novelty"] = manifest["variants"][0]["variant"]["model"]["novelty"] = 1

    before = proctor.load("run").report
    rewrite_manifest(add)
    assert proctor.load("run").report == before


@pytest.mark.parametrize(
    "line",
    [
        "report run --json",
        "resume run",
        "regrade run",
        "compare older run",
        "view run",
        "export run --format csv --out trials.csv",
        "run suite --replay run",
        "run suite --agent noop --dry-run --estimate-from run",
        "ci suite --agent noop --force --baseline run",
    ],
)
def test_a_later_version_is_refused(proctor, line):
    shutil.copytree("run", "older")
    rewrite_manifest(lambda manifest: manifest.update(format_version=FORMAT_VERSION + 1, variants="in another shape"))
    before = files_in("run")
    said = proctor(*line.split(), expect=2).stderr
    assert f"has format version {FORMAT_VERSION + 1}" in said and "Upgrade Proctor" in said
    assert files_in("run") == before


def test_a_tasks_hashes_never_change():
    """`resume`, `regrade` and `compare` match tasks by them, across releases."""
    settings = """
        timeout = "2m"
        git = true
        network = ["example.org"]
        variables = { MODE = "quick" }
        sizes = { changed_files = 100 }
        install = [{ source = "notes.md", target = "~/notes.md" }]
        grade = [{ type = "command", run = "sh check.sh" }, { type = "files", compare = "lines" }]
    """
    files = {"task.toml": settings, "notes.md": "é\r\n", "tests/check.sh": "true\n", "input/bin/tool": b"\0\xff"}
    folder = write_files("pinned", TASK | files)
    (folder / "input/bin/tool").chmod(0o755)
    (folder / "input/link").symlink_to("calc.py")
    (task,) = planned(folder, agent="noop", sandbox="none").tasks
    assert task.hash == "1:79ad53b23986afbb6933318427a5e54ec5d7a5d3c64831ff0f8ada4db1f1523a"
    assert task.given_hash == "1:47ed49a123158c20911f7f0dd66577ca1662f9c6c0780563c58121b08be663ab"
