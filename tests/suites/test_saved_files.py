"""Every reader, given its files as people save them."""

import codecs
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from proctor.core.errors import BadInput
from proctor.core.userfiles import read_json, read_text, read_toml
from proctor.graders import grader_for
from proctor.suites import archives, open_suite

from support import scoring, smoke
from support.containers import harbor_task
from support.inprocess import in_own_folder, planned, refusal  # noqa: F401
from support.suites import TASK, write_files, write_suite

PROMPT = "Répare add.\n\nKeep the rest.\n"
SAVED = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "blank-lines": lambda text: text.encode() + b"\n\n  \n",
    "no-last-newline": lambda text: text.rstrip("\n").encode(),
}
UNREADABLE = {
    "NUL bytes": lambda text: text.encode("utf-16-le"),
    "not valid UTF-8": lambda text: f"{text}é\n".encode("cp1252"),
    "not valid UTF-16": lambda text: text.encode("utf-16")[:-1],
    "over the limit": lambda text: text.encode() + b" " * (16 << 20),
}


def without_trees(value):
    """A tree holds a path and a hash of raw bytes, which rightly differ."""
    if isinstance(value, dict):
        is_tree = value.keys() >= {"root", "digest"}
        return None if is_tree else {key: without_trees(item) for key, item in value.items()}
    return [without_trees(item) for item in value] if isinstance(value, list | tuple) else value


def read(path, **options):
    reader = open_suite(path, Path.cwd())
    suite = reader.load(reader.Options(**options))
    # Harbor's reader leaves a task's fault to the planner, so that a user can leave that task out.
    for task in (task for task in suite.tasks if task.problem):
        raise BadInput(task.problem)
    for step in (step for task in suite.tasks for step in task.steps):
        grader_for(step.graders[0]).check(step)
    return without_trees(suite.model_dump(mode="json"))


def native(root):
    toml = 'tags = ["café"]\ntimeout = "90s"\n'
    files = {"prompt.md": PROMPT, "task.toml": toml, "metadata.json": '{\n"category": "é"\n}\n'}
    write_files(write_suite(root, 2, files), {"suite.toml": 'tier = "advisory"\n'})
    return lambda: read(root)


def experiment(root):
    write_suite(root / "suite", 3)
    toml = 'suite = "suite"\ntask_set = "list.txt"\nmodel = "sim/perfect"\nsystem_prompt_file = "system.md"\n'
    write_files(root, {"run.toml": toml, "list.txt": "# Deux\ntask-0\ntask-2\n", "system.md": PROMPT})

    def plan():
        manifest = planned(root / "run.toml")
        system = read_text(Path(manifest.variants[0].variant.options["system_prompt_file"])).strip()
        return [task.id for task in manifest.tasks], system

    return plan


def harbor(root):
    compose = "services:\n  main:\n    environment:\n      NAME: é\n"
    harbor_task(root / "t", files={"instruction.md": PROMPT, "environment/docker-compose.yaml": compose})
    return lambda: read(root)


def smoke_suite(root):
    smoke.write_smoke(root, [smoke.case()])
    return lambda: read(root / smoke.FOLDER)


def naturebench(root):
    scoring.package(root / "tasks/t")
    mapping = json.dumps({"environments": {"main": {"image": "busybox"}}}, indent=1)
    write_files(root, {"case_metadata.csv": "case_id,domain\nt,Génétique\n", "mapping.json": mapping})
    return lambda: read(root, eval_env_mapping=root / "mapping.json")


FILES = [
    pytest.param(write, name, id=f"{write.__name__}-{Path(name).name}")
    for write, names in {
        native: ["task-0/prompt.md", "task-0/task.toml", "task-0/metadata.json", "suite.toml"],
        experiment: ["run.toml", "list.txt", "system.md"],
        harbor: ["t/task.toml", "t/instruction.md", "t/environment/docker-compose.yaml"],
        smoke_suite: [f"{smoke.FOLDER}/manifest.json", f"{smoke.FOLDER}/a.prose.md"],
        naturebench: ["tasks/t/metadata.json", "tasks/t/problem/README.md", "case_metadata.csv", "mapping.json"],
    }.items()
    for name in names
]


@pytest.mark.parametrize(("write", "name"), FILES)
def test_a_saved_file_reads_as_a_clean_one_or_its_fault_is_named(tmp_path, write, name):
    root = tmp_path / "Mes tâches (1)"
    result = write(root)
    clean, text = result(), (root / name).read_text()
    write_files(root, {".DS_Store": b"\0\1", "__MACOSX/._t": b"\0\5"})
    for way, save in SAVED.items():
        if way == "blank-lines" and name.endswith("README.md"):
            # The judge is shown this document whole.
            continue
        (root / name).write_bytes(save(text))
        assert result() == clean, way
    for cause, save in UNREADABLE.items():
        (root / name).write_bytes(save(text))
        message = refusal(result)
        assert cause in message and Path(name).name in message


@pytest.mark.parametrize(("write", "name"), [file for file in FILES if file.id.endswith(("toml", "json", "yaml"))])
def test_deep_nesting_is_refused_by_name(tmp_path, write, name):
    result = write(tmp_path / "root")
    write_files(tmp_path / "root", {name: "a = " * name.endswith("toml") + "[" * 2000 + "]" * 2000})
    assert Path(name).name in refusal(result)


@pytest.mark.parametrize(
    ("reader", "text", "cause"),
    [
        (read_toml, "a = 1\nb\u00a0= 2", "line 2, column 2"),
        (read_toml, "a = “b”", "line 1, column 5"),
        (read_json, "{\n“a”: 1}", "line 2 column 1"),
        (read_json, "```json\n{}\n```", "line 1 column 1"),
    ],
)
def test_a_syntax_error_names_the_file_and_the_position(tmp_path, reader, text, cause):
    message = refusal(reader, write_files(tmp_path, {"pasted": text}) / "pasted")
    assert "pasted: is not valid" in message and cause in message


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["Fix add.\n", "一二三\n", "修复\n"])
def test_a_byte_order_is_never_guessed(tmp_path, text, encoding):
    message = refusal(read_text, write_files(tmp_path, {"prompt.md": text.encode(encoding)}) / "prompt.md")
    assert "prompt.md: " in message and "as UTF-8" in message


def zip_with_unflagged_name(name):
    """Write a zip file whose one member has these bytes as its name, and no flag that says UTF-8."""
    with zipfile.ZipFile("s.zip", "w") as archive:
        archive.writestr("x" * len(name), "")
    Path("s.zip").write_bytes(Path("s.zip").read_bytes().replace(b"x" * len(name), name))
    return Path("s.zip")


def test_a_zip_name_is_read_as_utf_8_or_refused(tmp_path):
    assert (archives.unpack(zip_with_unflagged_name("tâche".encode()), tmp_path) / "tâche").is_file()
    message = refusal(archives.unpack, zip_with_unflagged_name("tâche".encode("cp437")), tmp_path)
    assert message.startswith("s.zip: the name 't\ufffdche' is not UTF-8")


@pytest.mark.parametrize("form", ["gztar", "zip"])
@pytest.mark.parametrize("top", [".", "Mes tâches"])
def test_an_archive_from_a_mac_gives_its_folders_tasks_and_bytes(tmp_path, form, top):
    files = TASK | {"input/notes é.txt": codecs.BOM_UTF8 + b"a\r\n\xff"}
    clean = write_files(tmp_path / "clean/tâche un", files).parent
    write_files(tmp_path / "packed" / top / "ta\u0302che un", files | {".DS_Store": b"\0", "input/._calc.py": b"\0"})
    write_files(tmp_path / "packed", {"__MACOSX/x/._prompt.md": b"\0", ".DS_Store": b"\0"})
    archive = Path(shutil.make_archive("Mes tâches", form, "packed"))
    assert planned(archive, agent="noop").tasks == planned(clean, agent="noop").tasks
    (unpacked,) = archives.unpack(archive, tmp_path).rglob("notes*")
    assert unpacked.read_bytes() == files["input/notes é.txt"]


def test_an_archive_over_a_limit_is_refused_before_anything_is_written(tmp_path):
    with zipfile.ZipFile("deep.zip", "w") as archive:
        archive.writestr("first", "")
        archive.writestr("a/" * archives.MAX_DEPTH + "last", "")
    first, huge = tarfile.TarInfo("first"), tarfile.TarInfo("huge")
    huge.size = archives.MAX_BYTES + 1
    Path("huge.tar").write_bytes(first.tobuf() + huge.tobuf())
    for name in ("deep.zip", "huge.tar"):
        assert "is over the limit" in refusal(archives.unpack, Path(name), tmp_path)
    assert not list(tmp_path.rglob("first"))
