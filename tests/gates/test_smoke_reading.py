import json

import pytest

from proctor.core.errors import BadInput
from proctor.suites import open_suite

from support.smoke import case, write_smoke


def read(path, **options):
    reader = open_suite(path, path)
    return reader.load(reader.Options(**options))


def test_the_dialect_follows_the_manifest_unless_it_is_set(tmp_path):
    may = write_smoke(tmp_path / "may", [case(), case("two", command="test")])
    july = write_smoke(tmp_path / "july", [case(), case("two", outputRoot="bindings")])

    def roots(folder, **options):
        steps = [task.steps[0] for task in read(folder, **options).tasks]
        paths = [step.graders[0].settings["files"][2]["path"] for step in steps]
        assert all(f"runs/<run-id>/{path}" in step.prompt for path, step in zip(paths, steps, strict=True))
        return [path.partition("/")[0] for path in paths]

    assert roots(may) == roots(july, dialect="may") == ["bindings", "bindings"]
    assert roots(july) == ["world-model", "bindings"]
    assert roots(may, dialect="july") == ["world-model", "world-model"]
    assert "forme.manifest.json" in read(may).tasks[1].steps[0].prompt


def test_the_manifest_its_folder_and_the_repository_name_one_suite(tmp_path):
    folder = write_smoke(tmp_path, [case(description="A further key.", workspaceSources=["a.prose.md"])])
    (task,) = read(folder).tasks
    assert [item.target for item in task.install] == [".claude/skills/open-prose", "a.prose.md"]
    assert (task.steps[0].timeout, task.max_turns) == (360, 10)
    manifest = folder / "manifest.json"
    manifest.write_bytes(json.dumps(json.loads(manifest.read_text()), indent=1).replace("\n", "\r\n").encode("utf-16"))
    assert read(manifest).tasks == read(tmp_path).tasks == (task,)


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ([], "has no cases"),
        ([case("Bad")], "cases.0.id"),
        ([case(), case()], "2 tasks are called 'one'"),
        ([case(tier="optional")], r"cases.0.tier[^\n]*\Z"),
        ([case(source="../a.prose.md")], "cases.0.source"),
        ([case(source="gone.prose.md")], "case one: .*gone.prose.md"),
        ([case(source="blank.prose.md")], "blank.prose.md: is blank"),
        ([case(workspaceSources=["blank.prose.md"])], "blank.prose.md: is blank"),
        ([case(inputs={"n": 1})], "cases.0.inputs.n"),
        ([case(expectedArtifacts=["a/b"])], "cases.0.expectedArtifacts"),
        ([case(maxTurns=True)], "cases.0.maxTurns"),
        ([case(timeoutSeconds=0)], "cases.0.timeoutSeconds"),
        ([case(expectedOutput=["x"])], "Did you mean 'expectedOutputs'"),
    ],
)
def test_one_bad_case_rejects_the_manifest(tmp_path, cases, message):
    with pytest.raises(BadInput, match=message):
        read(write_smoke(tmp_path, cases, {"blank.prose.md": " \n"}))


def test_a_live_run_without_the_skill_is_refused(proctor, model, tmp_path):
    folder = write_smoke(tmp_path, [case()], skill=False)
    refusal = proctor("run", folder, "--agent", "builtin", "--model", "openai/m", expect=2)
    assert "--set skill=PATH" in refusal.stderr
    assert not model.requests
    proctor("run", folder, "--agent", "noop", "--dry-run")
    with pytest.raises(BadInput, match=r"has no SKILL\.md"):
        read(folder, skill=tmp_path)


def test_one_message_lists_every_broken_case(tmp_path):
    cases = [case("absent", source="b.prose.md"), case(), case("blank", source="c.prose.md")]
    with pytest.raises(BadInput, match=r"case absent.*\n.*c\.prose\.md: is blank"):
        read(write_smoke(tmp_path, cases, {"c.prose.md": " "}))
