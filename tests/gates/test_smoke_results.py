"""The watched paths and the result files of OpenProse's runner."""

import json

import pytest

import proctor
from proctor.analysis.gates import TaskResult

from support import needs
from support.inprocess import in_own_folder  # noqa: F401
from support.smoke import PROGRAM, case, write_smoke

AGENT = (
    "mkdir -p runs/1/bindings/f; cd runs/1; echo x | tee root.prose.md > vm.log.md; ln -s /nowhere link; "
    "echo own-smoke-pass > bindings/f/answer.md; echo > bindings/f/blank.md; echo warned >&2"
)


def read(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("changed", "status"),
    [
        ("packages/std/a.md", "fail"),
        ("packages/co/a.md", "fail"),
        ("tests/open-prose/a.md", "fail"),
        ("skills/open-prose/a.md", "fail"),
        (".github/scripts/openprose-smoke/run.ts", "fail"),
        (".github/workflows/openprose-smoke.yml", "fail"),
        ("packages/std-next/a.md", "skip"),
    ],
)
def test_the_originals_paths_are_watched(tmp_path, changed, status):
    folder = write_smoke(tmp_path, [case()], skill=False)
    gate = proctor.ci(folder, agent="noop", skill=False, sandbox="none", changed_files=[changed])
    assert (gate.status, gate.exit_code) == (status, int(status == "fail"))


def test_a_skip_has_the_originals_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENPROSE_SMOKE_MODEL", "claude-haiku-4-5")
    proctor.ci(write_smoke(tmp_path, [case()]), tier="required", changed_files=["README.md"], out="out")
    wanted = {"status": "skip", "model": "claude-haiku-4-5", "tier": "required", "dryRun": False, "force": False}
    assert (wanted | {"changedFiles": ["README.md"], "results": []}).items() <= read(
        tmp_path / "out/summary.json"
    ).items()


def test_each_case_has_the_originals_keys_and_folder(tmp_path):
    needs.bubblewrap()
    folder = write_smoke(tmp_path, [case(), case("two", expectedOutputs=["answer", "blank", "gone"])])
    proctor.ci(folder, agent="command", command=AGENT, force=True, out="out")

    summary, home = read(tmp_path / "out/summary.json"), tmp_path / "out/cases/one"
    assert [summary[key] for key in ("model", "tier", "dryRun", "force", "changedFiles")] == [
        None,
        "all",
        False,
        True,
        [],
    ]
    one, two = summary["results"]
    assert one == read(home / "result.json") and one.keys() >= TaskResult.model_fields.keys()
    assert {key: one[key] for key in one.keys() - TaskResult.model_fields.keys() | {"tier", "status"}} == {
        "id": "one",
        "tier": "required",
        "command": "run",
        "status": "pass",
        "reasons": [],
        "durationMs": round(one["seconds"] * 1000),
        "workspace": str(home),
        "exitCode": 0,
        "timedOut": False,
        "expectedArtifacts": ["root.prose.md", "vm.log.md"],
        "expectedOutputs": ["answer"],
        "outputRoot": "bindings",
        "foundOutputs": ["answer"],
        "resultPath": str(home / "result.json"),
        "stdoutPath": str(home / "stdout.txt"),
        "stderrPath": str(home / "stderr.txt"),
    }
    assert (two["status"], two["foundOutputs"]) == ("fail", ["answer"])
    assert two["reasons"] == ["runs/1/bindings/f/blank.md is blank", "runs/1/bindings/**/gone.md is missing"]
    texts = {"stderr.txt": "warned\n", "fixture/a.prose.md": PROGRAM, "runs/1/bindings/f/answer.md": "own-smoke-pass\n"}
    assert {name: (home / name).read_text() for name in texts} == texts
    assert not (home / "runs/1/link").is_symlink()
    for _ in range(2):
        assert proctor.ci("out", out="again").exit_code == 1
    assert read(tmp_path / "again/cases/two/result.json")["reasons"] == two["reasons"]


def test_a_path_that_is_too_long_for_the_results_is_named_and_the_gate_stands(tmp_path):
    needs.bubblewrap()
    deep = "/".join(["d" * 200] * 20)
    agent = f"{AGENT}; chmod +x vm.log.md; mkdir -p {deep}; cd {deep}; echo a > {'f' * 50}"
    assert proctor.ci(write_smoke(tmp_path, [case()]), agent="command", command=agent, out="out").exit_code == 0
    assert read(tmp_path / "out/summary.json")["results"][0]["notCopied"] == [f"runs/1/{deep}/{'f' * 50}"]
    assert not (tmp_path / "out/cases/one/runs/1/vm.log.md").stat().st_mode & 0o111


def test_several_variants_have_a_folder_each_and_a_timeout_has_no_exit_code(tmp_path):
    needs.bubblewrap()
    proctor.ci(write_smoke(tmp_path, [case()]), agent=["command", "noop"], command="sleep 60", timeout=0.2, out="out")
    slow, idle = (read(tmp_path / f"out/cases/one/{name}/result.json") for name in ("command", "noop"))
    assert [(result["timedOut"], result["exitCode"]) for result in (slow, idle)] == [(True, None), (False, 0)]
