"""Proctor's own format, as folders and as archives."""

import io
import json
import os
import shutil
import stat
import tarfile
import zipfile

import pytest

import proctor
from proctor.suites import archives

from support import needs
from support.inprocess import in_own_folder, planned, refusal, task_ids  # noqa: F401
from support.suites import TASK, write_files, write_suite


@pytest.mark.parametrize(("agent", "passed"), [("oracle", 60), ("noop", 0)])
def test_the_controls_on_react_60(agent, passed):
    report = proctor.run(needs.sample("edit/react-60.tar.gz"), agent=agent).report
    assert (report.planned, report.passed, report.failed) == (60, passed, 60 - passed)


@pytest.mark.parametrize(
    ("files", "named", "cause"),
    [
        ({"prompt.md": None}, "prompt.md", "is missing. Add"),
        ({"prompt.md": " \n"}, "prompt.md", "is blank"),
        ({"prompt.md": "ok\ncafé".encode("cp1252")}, "prompt.md", "line 2 is not valid UTF-8"),
        ({"prompt.md": "Fix".encode("utf-16-le")}, "prompt.md", "Save as UTF-8"),
        ({"input/calc.py": None}, "input", "is missing"),
        ({"expected/calc.py": None}, "expected", "is missing"),
        ({"tests": "x"}, "tests", "Make it a folder"),
        ({"task.toml": "tags = ["}, "task.toml", "not valid TOML"),
        ({"task.toml": "timout = 5"}, "task.toml", "Did you mean 'timeout'"),
        ({"task.toml": 'timeout = "soon"'}, "task.toml", "90s, 15m, 4h"),
        ({"metadata.json": "{"}, "metadata.json", "not valid JSON"),
        ({"metadata.json": "[]"}, "metadata.json", "one JSON object"),
        ({"metadata.json": "[" * 200_000}, "metadata.json", "nested too deeply"),
    ],
)
def test_a_broken_task_is_refused_with_its_file_and_cause(tmp_path, files, named, cause):
    message = refusal(proctor.run, write_suite(tmp_path / "suite", files=files), agent="noop", out="out")
    assert message.startswith(f"{tmp_path}/suite/task-0/{named}: ") and cause in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_field_fault_22_every_user_file_may_have_a_bom_and_crlf(tmp_path, encoding):
    files = {
        "suite/suite.toml": "timeout = 7\n",
        "suite/task-0/prompt.md": "Répare\nadd.\n",
        "suite/task-0/task.toml": 'tags = ["été"]\n',
        "suite/task-0/metadata.json": '{"category": "opérateur"}\n',
        "set.txt": "task-0\n",
        "e.toml": 'suite = "suite"\nagent = "noop"\ntask_set = "set.txt"\n',
    }
    write_suite("suite", 2)
    clean = planned(write_files(tmp_path, files) / "e.toml").tasks
    write_files(tmp_path, {name: text.replace("\n", "\r\n").encode(encoding) for name, text in files.items()})
    assert planned("e.toml").tasks == clean
    assert [(task.prompt, task.tags) for task in clean] == [("Répare\nadd.", ("été",))]


def test_loose_files_and_clutter_are_no_tasks():
    write_files(write_suite("suite", 2), {"prompt.md": "Notes", ".git/x": "", "__MACOSX/x": "", "README": ""})
    assert task_ids("suite") == ["task-0", "task-1"]
    assert task_ids("suite/task-1") == ["task-1"]


def test_a_task_file_wins_over_the_suite_file():
    write_files(write_suite("suite", 2), {"suite.toml": 'timeout = "2m"', "task-1/task.toml": "timeout = 5"})
    assert proctor.dry_run("suite", agent="noop").timeouts == (5, 120)


def test_an_oh_my_pi_task_keeps_that_benchmarks_defaults():
    metadata = {"mutationType": "swap", "category": "operator", "difficultyScore": 4.0, "difficulty": 3, "new": 1}
    preview = proctor.dry_run(write_suite("suite", files={"metadata.json": json.dumps(metadata)}), model="sim/perfect")
    [task] = preview.manifest.tasks
    assert task.metadata == {"mutation": "swap", "category": "operator", "difficulty_score": 4}
    assert task.prompt.startswith("Fix add in calc.py.\n\nRead the file")
    assert preview.timeouts == (120,)
    assert "prettier" in next(iter(preview.graders))


@pytest.mark.parametrize("form", ["gztar", "tar", "xztar", "zip"])
@pytest.mark.parametrize(("root", "base"), [("fixtures", "."), (".", "fixtures")])
def test_an_archive_gives_the_same_tasks_as_its_folder(tmp_path_factory, form, root, base):
    write_suite("fixtures", 2)
    archive = shutil.make_archive(tmp_path_factory.mktemp("packed") / "my suite", form, root, base)
    manifest = planned(archive, agent="noop")
    assert (manifest.suite, manifest.tasks) == ("my suite", planned("fixtures", agent="noop").tasks)


def pack(files, extra=None, **attributes):
    with tarfile.open("s.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"t/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
        if extra:
            member = tarfile.TarInfo(extra)
            for name, value in attributes.items():
                setattr(member, name, value)
            archive.addfile(member)
    return "s.tar.gz"


@pytest.mark.parametrize(
    ("name", "attributes", "cause"),
    [
        ("t/../../escaped", {}, "leaves its folder"),
        ("{tmp}/escaped", {}, "leaves its folder"),
        ("t/input/l", {"type": tarfile.SYMTYPE, "linkname": "../../../escaped"}, "leaves its folder"),
        ("t/input/l", {"type": tarfile.LNKTYPE, "linkname": "../escaped"}, "leaves its folder"),
        ("t/input/pipe", {"type": tarfile.FIFOTYPE}, "a device or a pipe"),
        ("t/" + "d/" * 70 + "f", {}, "over the limit"),
    ],
)
def test_an_unsafe_member_is_refused(tmp_path, name, attributes, cause):
    message = refusal(task_ids, pack(TASK, name.format(tmp=tmp_path), **attributes))
    assert "s.tar.gz: " in message and cause in message
    assert not (tmp_path / "escaped").exists()


def pack_modes(form, members):
    """Write an archive of (name, mode, content) members. A link's content is its target."""
    if form == "zip":
        with zipfile.ZipFile("s.zip", "w") as archive:
            for name, mode, content in members:
                member = zipfile.ZipInfo(name)
                member.external_attr = mode << 16
                archive.writestr(member, content)
        return "s.zip"
    with tarfile.open("s.tar", "w") as archive:
        for name, mode, content in members:
            member = tarfile.TarInfo(name)
            if stat.S_ISLNK(mode):
                member.type, member.linkname = tarfile.SYMTYPE, content
            else:
                member.mode, member.size = mode, len(content)
            archive.addfile(member, io.BytesIO(content.encode()))
    return "s.tar"


@pytest.mark.parametrize("form", ["tar", "zip"])
def test_executable_bits_and_link_targets_are_kept(tmp_path, form):
    members = [("d/link", stat.S_IFLNK, "./../d//run"), ("d/run", 0o4700, "x"), ("private", 0o410, "y")]
    folder = archives.unpack(tmp_path / pack_modes(form, members), tmp_path)
    assert os.readlink(folder / "d/link") == "./../d//run"
    assert [stat.S_IMODE((folder / name).stat().st_mode) for name in ("d/run", "private")] == [0o755, 0o644]


def test_a_hard_link_becomes_a_copy(tmp_path):
    folder = archives.unpack(tmp_path / pack({"a": "x"}, "t/b", type=tarfile.LNKTYPE, linkname="t/a"), tmp_path)
    assert (folder / "t/b").read_text() == "x" and not (folder / "t/b").samefile(folder / "t/a")


@pytest.mark.parametrize("form", ["tar", "zip"])
@pytest.mark.parametrize(
    "members",
    [
        [("out", stat.S_IFLNK, "later/.."), ("later", stat.S_IFLNK, ".")],
        [("out", stat.S_IFLNK, "../.."), ("out/escaped", 0o644, "x")],
        [("out", stat.S_IFLNK, "../.."), ("out/escaped", stat.S_IFLNK, ".")],
    ],
)
def test_nothing_leaves_through_a_link(tmp_path, form, members):
    assert "the link 'out' leaves" in refusal(archives.unpack, tmp_path / pack_modes(form, members), tmp_path)
    assert not os.path.lexists(tmp_path / "escaped")


def test_a_zip_member_cannot_leave_by_backslashes():
    with zipfile.ZipFile("s.zip", "w") as archive:
        archive.writestr("t\\..\\..\\escaped", "")
    assert "leaves its folder" in refusal(task_ids, "s.zip")


@pytest.mark.parametrize("kept", [0, 30, -4])
def test_a_cut_archive_is_refused(tmp_path, kept):
    archive = tmp_path / pack(TASK)
    archive.write_bytes(archive.read_bytes()[:kept])
    assert "is damaged" in refusal(task_ids, archive)


def test_an_error_in_an_archive_names_the_archive(tmp_path):
    assert refusal(task_ids, pack(TASK | {"prompt.md": ""})).startswith(f"{tmp_path}/s.tar.gz/t/prompt.md: is blank")


def test_what_is_no_suite_is_refused(tmp_path):
    (tmp_path / "empty").mkdir()
    write_files(".", {"notes.txt": "x"})
    assert "holds no tasks" in refusal(task_ids, "empty")
    write_files("project", {"docs/a.md": "x", "experiment.toml": ""})
    assert refusal(task_ids, "project").endswith("project/experiment.toml")
    assert "is not a suite" in refusal(task_ids, "notes.txt")
    assert "no such suite" in refusal(task_ids, "absent")


def test_one_message_lists_every_broken_task(tmp_path):
    write_files(write_suite(tmp_path / "suite", 3), {"task-0/prompt.md": "", "task-2/task.toml": "tags = ["})
    first, second = refusal(task_ids, "suite").splitlines()
    assert "task-0/prompt.md: is blank" in first and "task-2/task.toml" in second
    assert task_ids("suite", exclude=["task-0", "task-2"]) == ["task-1"]
