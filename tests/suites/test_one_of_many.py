"""Choosing one task leaves the others unread."""

import zipfile
from pathlib import Path

import pytest

import proctor
from proctor.planning.loading import load
from proctor.planning.settings import make_request
from proctor.suites import archives
from proctor.suites.cache import SuiteSlot

from support.inprocess import in_own_folder, refusal, task_ids  # noqa: F401
from support.suites import TASK, write_files, write_suite

HARBOR = {"instruction.md": "Do it.", "tests/test.sh": "true", "environment/Dockerfile": "FROM debian"}


def test_native_settings_of_other_tasks_are_read_only_for_a_filter_by_label(tmp_path):
    write_files(write_suite(tmp_path / "suite", 2), {"task-1/task.toml": "tags = ["})
    assert task_ids("suite", task="task-0") == ["task-0"]
    assert "task-1/task.toml" in refusal(task_ids, "suite", task="task-0", tags="odd")
    write_files(tmp_path, {"suite/task-1/task.toml": 'tags = ["odd"]'})
    variants = [{"agent": "noop"}, {"agent": "oracle", "tags": ["odd"]}]
    planned = proctor.dry_run("suite", task="task-0", variants=variants).manifest.variants
    assert [item.tasks for item in planned] == [None, ()]


@pytest.mark.parametrize(("listed", "is_read"), [("org/b", False), ("org/other-name", True)])
def test_harbor_settings_of_other_tasks_are_read_only_for_their_names(tmp_path, listed, is_read):
    write_files(tmp_path / "suite/a", HARBOR | {"task.toml": ""})
    write_files(tmp_path / "suite/b", HARBOR | {"task.toml": f'[task]\nname = "{listed}"'})
    write_files(tmp_path, {"suite/dataset.toml": f'[[tasks]]\nname = "{listed}"'})
    other = load(make_request("suite", {"task": "a"}), tmp_path).suite.tasks[1]
    assert (other.steps, bool(other.metadata)) == ((), is_read)


def test_a_large_archive_is_unpacked_once_for_each_content(tmp_path, monkeypatch):
    monkeypatch.setenv("PROCTOR_CACHE", str(tmp_path / "cache"))

    def pack(prompt):
        with zipfile.ZipFile("many.zip", "w") as archive:
            for name, text in (TASK | {"prompt.md": prompt}).items():
                archive.writestr(f"one/{name}", text)
            for number in range(archives.CACHED_MEMBERS):
                archive.writestr(f"__MACOSX/{number}", "")

    def read():
        (task,) = proctor.load_suite("many.zip").tasks
        return task.steps[0].prompt, task.input.root

    pack("First.")
    first = read()
    assert read() == first and [item.entry.source for item in SuiteSlot.listing()] == [str(Path("many.zip").resolve())]
    pack("Second.")
    assert (first[0], read()[0]) == ("First.", "Second.")
    monkeypatch.setenv("PROCTOR_CACHE", str(tmp_path / "many.zip/not-a-folder"))
    assert read()[0] == "Second."
