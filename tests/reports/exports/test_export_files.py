"""What all training exports share: leaving out evaluation tasks, and sparing an earlier export."""

import json
import shutil

import pytest

from proctor import api
from proctor.core.errors import BadInput

from support.repositories import Repository
from support.suites import BUGGY, FIXED, write_files
from support.takeover import read_lines

FORMATS = ("openai", "trl", "axolotl", "sharegpt", "dpo")
NAMES = ("named", "renamed", "reworded", "same-files", "same-prompt")


def task(name, prompt=None, note=None, fixed=FIXED):
    """The files of a task that, by default, shares neither its prompt nor its input with another."""
    comment = f"# {note or name}\n"
    files = {
        "prompt.md": f"Fix {prompt or name}.",
        "input/calc.py": comment + BUGGY,
        "expected/calc.py": comment + fixed,
    }
    return {f"{name}/{path}": text for path, text in files.items()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    suite = write_files(folder / "suite", {path: text for name in NAMES for path, text in task(name).items()})
    return api.run(suite, model="sim/perfect", out=folder / "out").path


@pytest.fixture
def evaluation(tmp_path):
    files = {
        **task("named", "something else", "something else"),
        **task("a", "renamed", "renamed", FIXED + "# Another reference.\n"),
        "a/task.toml": 'timeout = "7m"\n',
        **task("b", "in other words", "reworded"),
        **task("c", "another bug", "same-files", FIXED + "# Another bug.\n"),
        **task("d", "same-prompt", "other files"),
    }
    return write_files(tmp_path / "evaluation", files)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def left_out(folder):
    card = json.loads((folder / "card.json").read_bytes())
    return sorted(trial["task"] for trial in card["dropped"] if trial["reason"] == "evaluation_task")


@pytest.mark.parametrize("name", FORMATS)
def test_evaluation_tasks_are_found_by_id_and_by_content(run, evaluation, tmp_path, name):
    said = api.export(run, name, tmp_path / "data", exclude_suite=evaluation)
    assert f"{evaluation} has 3 of the run's 5 tasks." in said and "could be missed" not in said
    assert left_out(tmp_path / "data") == ["named", "renamed", "reworded"]
    card = json.loads((tmp_path / "data/card.json").read_bytes())
    assert [(found["evaluation_task"], found["same"]) for found in card["evaluation_tasks"]] == [
        ("named", "id"),
        ("a", "prompt and starting files"),
        ("b", "starting files and reference"),
    ]
    listed = {turn["sample_id"].split("/")[0] for turn in read_lines(tmp_path / "data/turns.jsonl")}
    assert listed == (set() if name == "dpo" else {"same-files", "same-prompt"})
    assert "Fix renamed" not in (tmp_path / "data/train.jsonl").read_text()


def test_an_experiment_or_a_run_names_evaluation_tasks_too(proctor, run, evaluation, tmp_path):
    write_files(tmp_path, {"some.toml": 'suite = "evaluation"\ntasks = ["a"]\n'})
    api.run(evaluation, tasks=["b"], model="sim/perfect", out=tmp_path / "measured")
    shutil.rmtree(evaluation / "b")
    flags = ("--exclude-suite", "some.toml", "--exclude-suite", "measured")
    proctor("export", run, "--format", "trl", "--out", "data", *flags)
    assert left_out(tmp_path / "data") == ["renamed", "reworded"]


def test_a_git_url_names_evaluation_tasks_and_its_login_is_not_kept(proctor, run, evaluation, tmp_path):
    repository = Repository(tmp_path / "remote")
    shutil.copytree(evaluation, repository.path / "tasks")
    repository.commit("Add tasks", {})
    url = f"{repository.path.as_uri()}@main#tasks"
    given = url.replace("://", "://me:hunter2@localhost")
    done = proctor("export", run, "--format", "trl", "--out", "data", "--exclude-suite", given)
    assert left_out(tmp_path / "data") == ["named", "renamed", "reworded"]
    assert "@main#tasks has 3 of" in done.stdout + done.stderr
    assert not any(b"hunter2" in text for text in [*contents(tmp_path / "data").values(), done.stdout.encode()])


def test_a_batch_goes_with_any_of_its_tasks(tmp_path):
    files = {path.replace("calc", name): text for name in "abc" for path, text in task(name).items()}
    suite = write_files(tmp_path / "suite", files)
    batched = api.run(suite, model="sim/perfect", batch=True, out=tmp_path / "out")
    api.export(batched, "trl", tmp_path / "data", exclude_suite=shutil.copytree(suite / "b", tmp_path / "copy/renamed"))
    assert len(left_out(tmp_path / "data")) == 1 and not read_lines(tmp_path / "data/train.jsonl")


def test_an_earlier_export_is_replaced_only_when_asked(proctor, run, tmp_path):
    data, export = tmp_path / "data", ("export", run, "--out", "data", "--format")
    api.export(run, "trl", data)
    before = contents(write_files(data, {"notes.txt": "mine"}))
    assert "add --overwrite" in proctor(*export, "openai", expect=2).stderr
    assert contents(data) == before
    proctor(*export, "openai", "--overwrite")
    assert contents(data).keys() == before.keys() - {"trl.json"} | {"openai.json"}
    assert "messages" in read_lines(data / "train.jsonl")[0]


@pytest.mark.parametrize(("out", "mine"), [(".", "README.md"), ("a.jsonl", "a.jsonl"), ("a.jsonl", "a.card.json")])
def test_no_other_file_is_overwritten_unasked(run, tmp_path, out, mine):
    folder = write_files(tmp_path / "project", {mine: "mine"})
    with pytest.raises(BadInput, match=f"already holds {mine}"):
        api.export(run, "dpo", folder / out)
    assert contents(folder) == {mine: b"mine"}


def test_a_failed_export_leaves_the_earlier_one_whole(proctor, run, tmp_path):
    data = tmp_path / "data"
    api.export(run, "dpo", data)
    before = contents(data)
    with pytest.raises(BadInput, match="nowhere"):
        api.export(run, "trl", data, overwrite=True, exclude_suite=tmp_path / "nowhere")
    # No file may grow past 1,024 bytes, as on a full disk.
    full = ("sh", "-c", 'ulimit -f 2 && exec "$@"', "sh")
    failed = proctor("export", run, "--format", "trl", "--out", data, "--overwrite", prefix=full, expect=2)
    assert "cannot be written" in failed.stderr and contents(data) == before
