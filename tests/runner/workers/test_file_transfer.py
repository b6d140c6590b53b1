"""What a node makes of the files that it is sent. These need no cluster."""

import os

import pytest

from proctor.core.errors import Fault
from proctor.core.task import Environment, Step, Task
from proctor.core.trees import Tree
from proctor.core.variant import Variant
from proctor.runner.workers import file_transfer
from proctor.trial.spec import TrialSpec

from support.suites import write_files


def sent(task, store):
    variant = Variant(name="noop", agent="noop")
    spec = TrialSpec(
        run_id="run", task=task, variant=variant, repeat=0, attempt=1, seed=0, sandbox=None, hidden=(), providers={}
    )
    store.mkdir()
    packed, trees = file_transfer.pack(spec, file_transfer.variant_files(variant))
    return file_transfer.unpack(
        packed, trees, store, lambda tree: (f for batch in file_transfer.batches_of(tree) for f in batch)
    ).task


def test_trees_arrive_whole_and_a_build_context_keeps_its_history(tmp_path):
    files = {"Dockerfile": "FROM scratch", "naïve dir/run.sh": "true", ".git/HEAD": "ref", "big": bytes(9 << 20)}
    source = write_files(tmp_path / "source", files)
    (source / "naïve dir/run.sh").chmod(0o755)
    (source / "link").symlink_to("nowhere")
    (source / "empty").mkdir()
    steps = (Step(prompt="", graders=(), expected=Tree.scan(source / "empty")),)
    task = Task(id="t", steps=steps, environment=Environment(build=Tree.scan(source)))

    there = sent(task, tmp_path / "node")
    context = there.environment.build
    assert there.content_hash() == task.content_hash() and context.root.is_relative_to(tmp_path / "node")
    assert dict(context.files()) == dict(task.environment.build.files())
    assert (context.root / ".git/HEAD").read_text() == "ref" and (context.root / "empty").is_dir()
    assert (context.count, context.size) == (4, task.environment.build.size)
    assert os.listdir(there.steps[0].expected.root) == []


def test_files_edited_during_the_run_are_not_passed_off_as_the_task(tmp_path):
    task = Task(id="t", steps=(), input=Tree.scan(write_files(tmp_path / "input", {"a": "old"})))
    write_files(tmp_path / "input", {"a": "new"})
    with pytest.raises(Fault, match="has changed since the run began"):
        sent(task, tmp_path / "node")


def test_data_that_was_never_scanned_is_told_apart_by_its_place(tmp_path):
    first, second = (Tree(root=write_files(tmp_path / n / "data", {"x": n}), digest="") for n in ("a", "b"))
    task = Task(id="t", steps=(), environment=Environment(mounts={"/a": first, "/b": second}))
    mounts = sent(task, tmp_path / "node").environment.mounts
    assert [(tree.root / "x").read_text() for tree in mounts.values()] == ["a", "b"]
