import io
import json
import subprocess
import sys
import tarfile

import pytest

from proctor import load_suite
from proctor.core.errors import BadInput
from proctor.scored import policy
from proctor.scored.score import score
from proctor.suites.naturebench.images import ImageOptions
from proctor.suites.naturebench.packages import PackageOptions, holds_packages, read_packages

from support.scored import EXAMPLES, write_package


@pytest.fixture(autouse=True)
def _own_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PROCTOR_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("JUDGE_MODEL", raising=False)


def read(root, **options):
    return read_packages(root, PackageOptions(**options))


def pack(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, text in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))


def test_a_root_its_tasks_folder_and_one_package_are_all_read(tmp_path, suite):
    package = write_package(tmp_path / "root/tasks/s41", files={"environment/Dockerfile.v3": "FROM base"})
    (tmp_path / "root/case_metadata.csv").write_text("Case_ID;Domain\r\ns41;Génomique\r\n", encoding="utf-16")
    for root in (package, package.parent, package.parents[1]):
        [(task, scoring)] = read(root)
        assert holds_packages(root)
        assert (task.id, task.metadata["domain"], scoring.dockerfile) == ("s41", "Génomique", "Dockerfile.v3")
    assert not holds_packages(suite)


def test_task_sets(tmp_path):
    for name in "abcde":
        write_package(tmp_path / "data/tasks" / name)
    (tmp_path / "task-set").mkdir()
    lines = '# ids\n\n d \n{"task_name": "a", "name": "e"}\n{"name": "b"}\n{"task_file": "c"}\nd\n'
    (tmp_path / "task-set/cpu.txt").write_text(lines, encoding="utf-8-sig", newline="\r\n")
    for spelling, ids in (("cpu", "dabc"), (str(tmp_path / "task-set/cpu.txt"), "dabc"), ("all", "abcde")):
        assert [package.task.id for package in read(tmp_path / "data", task_set=spelling)] == list(ids)
    for text, cause in (
        ("# none", "names no task"),
        ("zz", "unknown task 'zz'"),
        ("a\n../b", "unknown task"),
        ("a\n{oops", "line 2"),
    ):
        (tmp_path / "task-set/cpu.txt").write_text(text)
        with pytest.raises(BadInput, match=cause):
            read(tmp_path / "data", task_set="cpu")


def test_every_unusable_package_is_named_at_once(tmp_path):
    write_package(tmp_path / "fine")
    write_package(tmp_path / "aimless", entries=[])
    write_package(tmp_path / "blind", files={"evaluation/evaluator.py": None})
    write_package(tmp_path / "empty", files={"problem/data/a/x.csv": None})
    (write_package(tmp_path / "linked") / "problem/data/more").symlink_to("../../evaluation")
    assert [task.id for task in load_suite(tmp_path).tasks if not task.problem] == ["fine"]
    with pytest.raises(BadInput, match=r"(?s)aimless.*no usable target.*blind.*empty.*neither.*linked.*a link"):
        load_suite(tmp_path, exclude="fine")


def test_archives_replace_the_data_in_name_order_and_the_package_is_left_alone(tmp_path):
    package = write_package(tmp_path / "big")
    pack(package / "problem/data_archives/2.tar.gz", {"data/a/y.csv": "later"})
    pack(package / "problem/data_archives/1.tar.gz", {"data/a/y.csv": "earlier", "data/b/z.csv": "z"})
    before = sorted(package.rglob("*"))
    problem = read(package)[0].scoring.problem
    assert problem.paths() == ["README.md", "data/a/y.csv", "data/b/z.csv", "data_description.md"]
    assert (problem.root / "data/a/y.csv").read_text() == "later"
    assert (read(package)[0].scoring.problem, sorted(package.rglob("*"))) == (problem, before)


@pytest.mark.parametrize(
    ("member", "cut", "cause"), [("../x", 0, "no plain file"), ("other/x", 0, "no data/"), ("data/x", 6, "damaged")]
)
def test_a_bad_archive_is_refused_and_leaves_nothing(tmp_path, member, cut, cause):
    archive = write_package(tmp_path / "big") / "problem/data_archives/1.tar.gz"
    pack(archive, {member: "x"})
    archive.write_bytes(archive.read_bytes()[: -cut or None])
    with pytest.raises(BadInput, match=cause):
        load_suite(tmp_path / "big")
    assert not list((tmp_path / "cache/naturebench").iterdir())


@pytest.mark.parametrize("mode", ["base", "reproduce"])
def test_the_agent_and_the_judge_have_the_same_rules(tmp_path, mode):
    package = write_package(tmp_path / "s41467", files={"paper.pdf": "%PDF"})
    (tmp_path / "judge_source_papers.jsonl").write_text('{"case_id": "s41467", "paper_title": "Folding"}')
    [(task, scoring)] = read(package, mode=mode, judge_model="claude-x")
    prompt, judge = task.steps[0].prompt, task.steps[0].graders[1].settings
    assert policy.rules(mode) in prompt and policy.rules(mode) in judge["rubric"]
    assert ("/task/paper.pdf" in prompt) == bool(scoring.paper) == (mode == "reproduce")
    assert "s41467" not in prompt and "Folding" not in prompt and "Folding" in str(judge["documents"])
    assert judge["model"] == "anthropic/claude-x"
    for text in (prompt, policy.resume_prompt(mode)):
        filled = policy.filled(text, "http://127.0.0.1:1", "T0K", 30)
        assert "{{" not in filled and "'http://127.0.0.1:1/best_score?eval_token=T0K'" in filled
        assert """-d '{"eval_token": "T0K"}'""" in filled


def test_settings_reach_the_task(tmp_path, monkeypatch):
    package = write_package(tmp_path / "s41")
    [plain], [skipped] = read(package), read(package, skip_judge=True)
    assert [grader.type for grader in skipped.task.steps[0].graders] == ["best_score"]
    assert plain.task.given_hash() == skipped.task.given_hash()
    [(_, scoring)] = read(package, evaluator_python="a", evaluator_image="i", evaluators={"s4*": {"python": "b"}})
    assert (scoring.interpreter, scoring.image) == ("b", "i")
    with pytest.raises(BadInput, match="no paper"):
        load_suite(package, mode="reproduce")
    monkeypatch.setenv("JUDGE_MODEL", "gpt-x")
    for judge, model in (({}, "openai/gpt-x"), ({"model": "local/own"}, "local/own")):
        assert read(package, judge=judge)[0].task.steps[0].graders[1].settings["model"] == model
    assert ImageOptions(sizes={"disk_mb": 1}).sizes.changes_mb == ImageOptions().sizes.changes_mb


@pytest.mark.parametrize(("name", "least"), [("prime-counts", 0.1), ("quiet-sequences", 0)])
def test_each_example_is_unsolved_at_first_and_solved_by_its_script(tmp_path, name, least):
    [(task, scoring)] = read(EXAMPLES / "tasks" / name)
    env = {"DATA_DIR": str(scoring.problem.root / "data"), "OUTPUT_DIR": str(tmp_path)}

    def python(*arguments):
        command = [sys.executable, "-SB", *arguments]
        return subprocess.check_output(command, env=env, cwd=scoring.evaluation.root)

    def aggregate():
        result = python("-c", "import evaluator, json; print(json.dumps(evaluator.run_evaluation()))")
        return score(scoring.targets, json.loads(result)).aggregate

    assert aggregate() == -1
    python(EXAMPLES / "solutions" / f"{name}.py")
    assert aggregate() >= least
    assert task.metadata["domain"] and not scoring.warnings and scoring.environment is None
