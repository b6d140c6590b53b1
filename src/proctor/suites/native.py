"""Proctor's own format, which is a superset of oh-my-pi's edit fixtures."""

import datetime
import os
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue

from proctor.core.environment import Environment, Limits, Prepare, SetUp, Sizes, built_image, default_environment
from proctor.core.errors import BadInput
from proctor.core.network import Network
from proctor.core.task import GraderSpec, Install, InstallSettings, Script, Step, Suite, Task
from proctor.core.trees import CACHES, DEFAULT_RUNS_FOLDER, Tree, is_clutter
from proctor.core.userfiles import plain_name, read_json, read_text, read_toml, validate
from proctor.core.values import Duration, Names, Settings, UserPath
from proctor.suites.base import Reader, Wants
from proctor.suites.commits import Commits, with_listed_tests

DEFAULT_TIMEOUT = 600
_FOLDERS = ("input", "expected", "tests", "environment", "solution")
_PATCH, _TESTS_PATCH = "solution.patch", "tests.patch"
_COMMIT = r"^[0-9a-f]{40,64}$"
_LIKE_THE_REFERENCE = {
    "type": "judge",
    "name": "does what the real patch does",
    "required": False,
    "reference": True,
    "rubric": "The agent's changes have the effect of the reference patch: they handle all the cases that it handles, "
    "and change no behaviour that it leaves alone. Style, names, comments, manuals and tests do not matter.",
}
_MARKS = {"environment": "Dockerfile", "solution": "solve.sh"}
"""The file that each of these folders must hold to count as part of the task."""

_REPOSITORY_TOOLS = "read,ls,grep,replace,write,bash"
_OH_MY_PI_TIMEOUT = 120
_OH_MY_PI_TOOLS = "read,replace,write,ls"
_OH_MY_PI_ADVICE = (
    "Read the file before you change it. There is one fault: fix that alone, with the smallest change that "
    "does it, and leave similar code and the formatting as they are. Make the change with the edit tool."
)
_METADATA_KEYS: dict[str, tuple[type, tuple[str, ...]]] = {
    "mutation": (str, ("mutation_type", "mutationType", "mutation")),
    "category": (str, ("mutation_category", "category", "mutationCategory")),
    "difficulty": (str, ("difficulty",)),
    "difficulty_score": (int, ("difficulty_score", "difficultyScore")),
    "line_number": (int, ("line_number",)),
    "file_path": (str, ("file_path",)),
    "seed": (int, ("seed",)),
}
_WHOLE_NUMBER = re.compile(r"\s*([-+]?[0-9]{1,20})(\.0*)?\s*")


class TaskFile(Settings):
    """A task.toml, or the defaults for all of them in suite.toml."""

    tier: Literal["required", "advisory"] = "required"
    """An `advisory` task never fails `proctor ci`."""
    tags: Names = ()
    """Names by which `--tag` can choose the task."""
    timeout: Duration | None = None
    """The agent's time. By default 10 minutes."""
    tries: int = Field(default=1, ge=1)
    """How many tries the agent has. With more than one, a failed grade is sent back to it."""
    image: str | None = Field(default=None, pattern=r"^\w[\w./:@-]*$")
    """A container image. The task then runs in Docker."""
    limits: Limits = Limits()
    """The container's resource limits."""
    workdir: str = Field(default="/workspace", pattern=r"^/[^/]")
    """The workspace's path in the sandbox."""
    network: Network = "none"
    """The network of the agent and of command graders: `none`, `open`, or a list of hosts."""
    variables: dict[str, str] = {}
    """Environment variables for commands in the sandbox."""
    docker_network: str | None = Field(default=None, pattern=r"^\w[\w.-]*$")
    """The Docker network that the container joins while its network is open. By default `bridge`."""
    mounts: dict[str, UserPath] = {}
    """For a path in the sandbox, a file or folder that commands see there read-only."""
    prepare: str | None = Field(default=None, pattern=r"\S")
    """A shell command that installs dependencies. It runs once, with the network, and its result is cached."""
    prepare_inputs: tuple[str, ...] | None = None
    """The files, folders or globs that decide the result of `prepare`. By default the whole input."""
    prepare_timeout: Duration = 1800
    """The time limit for `prepare`."""
    set_up: str | None = Field(default=None, pattern=r"\S")
    """A shell command that runs in each new sandbox, with the network, before the agent's time starts."""
    set_up_timeout: Duration = 600
    """The time limit for `set_up`."""
    gpus: int = Field(default=0, ge=0)
    """How many GPUs the agent gets."""
    grading_gpus: int = Field(default=0, ge=0)
    """How many GPUs the graders get."""
    shared_memory_mb: int | None = Field(default=None, gt=0)
    """The size of `/dev/shm`. By default 64 in a container, and 4,096 in bubblewrap."""
    sizes: Sizes = Sizes()
    """Limits on what one attempt may write, print and start."""
    git: bool = False
    """Commit the input to a new git repository, for agents that run commands."""
    repository: UserPath | None = None
    """A git repository whose `commit` is the input, in place of `input/`."""
    commit: str | None = Field(default=None, pattern=_COMMIT)
    """The whole id of that commit. The agent gets it and its ancestors, and nothing later."""
    prepare_commit: str | None = Field(default=None, pattern=_COMMIT)
    """The commit on which `prepare` runs, in place of the task's own."""
    date: datetime.date | None = None
    """The task's date, by which `--since` chooses tasks."""
    prompt_model: str | None = None
    """The model that wrote the prompt, if one did."""
    install: tuple[InstallSettings, ...] = ()
    """Further files to copy into the sandbox. They do not count as changes."""
    grade: tuple[GraderSpec, ...] = ()
    """The graders, each a `[[grade]]` table. By default one `files` grader."""


class NativeOptions(Settings):
    judge_model: str | None = None
    """A model that says whether the work does what the task's `solution.patch` does. It decides no verdict."""


class NativeReader(Reader):
    Options = NativeOptions

    @classmethod
    def recognises(cls, root: Path) -> bool:
        if not root.is_dir():
            return False
        folders = subfolders(root)
        return (root / "suite.toml").is_file() or any(map(_is_task, [root, *folders]))

    def read(self, options: NativeOptions) -> Suite:
        if not self.root.is_dir():
            raise BadInput(f"{self.root}: is not a suite. Name a folder of tasks, or a .tar.gz or .zip of one.")
        defaults = _settings_in(self.root / "suite.toml")
        installed = {item.source for item in defaults.get("install", ())} | {*defaults.get("mounts", {}).values()}
        folders = [f for f in subfolders(self.root) if _is_task(f) or not (f / "objects/pack").is_dir()]
        if _is_task(self.root) and not any(_is_task(f) for f in folders if f.name not in _FOLDERS):
            folders = [self.root]
        folders = [f for f in folders if _is_task(f) or not any(s.is_relative_to(f.resolve()) for s in installed)]
        if not any(_is_task(f) or any((f / name).is_dir() for name in ("input", "expected")) for f in folders):
            experiment = self.root / "experiment.toml"
            other = f" To run the experiment, name its file: {experiment}" if experiment.is_file() else ""
            raise BadInput(
                f"{self.root}: holds no tasks in a format that Proctor knows. "
                f"In its own format, each task is a folder with prompt.md and input/.{other}"
            )
        # The tasks of a suite often mount the same large folder.
        scan, commits = cache(Tree.scan), Commits(self.scratch)
        tasks = self._read_each(
            folders, lambda f: self.unwanted(f.name) or _read_task(f, defaults, scan, commits, self.wants)
        )
        if options.judge_model:
            tasks = _with_judge(tasks, options.judge_model)
        # These depend on the whole suite, so that choosing tasks never changes a variant.
        has_commits = any(task.commit for task in tasks) or any(
            _names_commit(folder, defaults) for folder, task in zip(folders, tasks, strict=True) if not task.steps
        )
        all_oh_my_pi = all(
            _is_oh_my_pi(folder, task.metadata if task.steps else _metadata_in(folder / "metadata.json")[0], defaults)
            for folder, task in zip(folders, tasks, strict=True)
        )
        return Suite(
            name=self.name,
            format="native",
            tasks=tasks,
            agent_defaults={"builtin": {"tools": _OH_MY_PI_TOOLS}} if all_oh_my_pi else {},
            new_run_defaults={"builtin": {"tools": _REPOSITORY_TOOLS}} if has_commits else {},
        )


def subfolders(root: Path) -> list[Path]:
    skipped = {*CACHES, DEFAULT_RUNS_FOLDER}
    with os.scandir(root) as entries:
        # Only a link needs a system call to tell whether it is a folder.
        names = [e.name for e in entries if (os.path.isdir(e) if e.is_symlink() else e.is_dir())]
    return [root / n for n in sorted(names) if n not in skipped and not n.startswith(".") and not is_clutter(n)]


def _is_task(folder: Path) -> bool:
    return os.path.exists(f"{folder}/prompt.md") or all((folder / name).is_dir() for name in ("input", "expected"))


def _settings_in(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    settings = validate(TaskFile, read_toml(path), path, path.parent)
    return {key: getattr(settings, key) for key in settings.model_fields_set}


def _names_commit(folder: Path, defaults: dict[str, Any]) -> bool:
    """Say whether a task that was not read starts from a commit. A fault in its file must not stop the run."""
    path = folder / "task.toml"
    with suppress(BadInput):
        # Searching the text first spares parsing the thousands of files of a large suite.
        return "commit" in defaults or (path.exists() and "commit" in read_text(path) and "commit" in read_toml(path))
    return False


def _is_oh_my_pi(folder: Path, metadata: dict[str, JsonValue], defaults: dict[str, Any]) -> bool:
    """Say whether a task is one of oh-my-pi's, which keep that benchmark's defaults."""
    return "mutation" in metadata and not (folder / "task.toml").exists() and not defaults.get("grade")


def _with_judge(tasks: tuple[Task, ...], model: str) -> tuple[Task, ...]:
    judge = GraderSpec.model_validate(_LIKE_THE_REFERENCE | {"model": model})

    def judged(step: Step) -> Step:
        return step.model_copy(update={"graders": (*step.graders, judge)}) if step.patch else step

    if not any(step.patch for task in tasks for step in task.steps):
        raise BadInput(f"judge_model compares the work with a task's {_PATCH}, and no task here has one. Leave it out.")
    return tuple(task.model_copy(update={"steps": tuple(map(judged, task.steps))}) for task in tasks)


def _read_task(
    folder: Path, defaults: dict[str, Any], scan: Callable[[Path], Tree], commits: Commits, wants: Wants
) -> Task:
    own = _settings_in(folder / "task.toml")
    labels = {key: str(value) for key in ("date", "prompt_model") if (value := (defaults | own).get(key))}
    unread = Task(id=plain_name(folder.name), steps=(), tags=(defaults | own).get("tags", ()), metadata={**labels})
    if not wants(unread):
        return unread
    if not (prompt_file := folder / "prompt.md").exists():
        raise BadInput(f"{prompt_file}: is missing. Add the task's instruction, or move the folder away.")
    if not (prompt := read_text(prompt_file).strip()):
        raise BadInput(f"{prompt_file}: is blank. Write the task's instruction in it.")
    settings = _unset().model_copy(update=defaults | own) if defaults or own else _unset()
    trees = _trees_in(folder, settings, commits)
    metadata, notes = _metadata_in(folder / "metadata.json")
    graders = tuple(with_listed_tests(spec, folder) for spec in settings.grade)
    is_oh_my_pi = _is_oh_my_pi(folder, metadata, defaults)
    environment = _environment(folder, settings, trees, _mounts(folder, settings, scan))
    is_decided = "expected" not in trees or any(spec.is_required for spec in settings.grade)
    step = Step(
        prompt=f"{prompt}\n\n{_OH_MY_PI_ADVICE}" if is_oh_my_pi else prompt,
        graders=graders if is_decided else (*_by_files(formatted=is_oh_my_pi), *graders),
        timeout=settings.timeout or (_OH_MY_PI_TIMEOUT if is_oh_my_pi else DEFAULT_TIMEOUT),
        expected=trees.get("expected"),
        tests=trees.get("tests"),
        patch=_patch_in(folder, _PATCH),
        solution=_solution(trees["solution"]) if "solution" in trees else None,
    )
    in_input = trees["input"].root if os.path.exists(f"{folder}/input/.git") else None
    repository = settings.repository if settings.commit else in_input
    return Task(
        id=unread.id,
        steps=(step,),
        input=trees.get("input"),
        environment=environment,
        install=tuple(Install.scan(item.source, item.target, folder) for item in settings.install),
        git=settings.git,
        repository=str(repository) if repository else None,
        commit=settings.commit,
        tries=settings.tries,
        tier=settings.tier,
        tags=settings.tags,
        metadata=metadata | labels,
        notes=notes,
        graders_file=f"{unread.id}/task.toml" if "grade" in own else "suite.toml" if defaults else None,
    )


@cache
def _unset() -> TaskFile:
    return TaskFile()


@cache
def _by_files(*, formatted: bool) -> tuple[GraderSpec, ...]:
    return (GraderSpec.model_validate({"type": "files", **({"compare": "prettier"} if formatted else {})}),)


def _mounts(folder: Path, settings: TaskFile, scan: Callable[[Path], Tree]) -> dict[str, Tree]:
    hidden = (
        [(folder / name).resolve() for name in ("expected", "tests", "solution", _PATCH, _TESTS_PATCH)]
        if settings.mounts
        else []
    )
    hidden += filter(None, [settings.repository])
    for target, source in settings.mounts.items():
        place = Path(posixpath.normpath(target))
        if not place.is_absolute() or place.is_relative_to(settings.workdir) or place in Path(settings.workdir).parents:
            raise BadInput(f"{folder}: cannot mount at {target!r}. Name an absolute path outside the workdir.")
        if any(source.is_relative_to(path) or path.is_relative_to(source) for path in hidden):
            raise BadInput(f"{folder}: the mount {source} would show the agent its answers. Mount a folder of its own.")
    return {posixpath.normpath(target): scan(source) for target, source in settings.mounts.items()}


def _environment(folder: Path, settings: TaskFile, trees: dict[str, Tree], mounts: dict[str, Tree]) -> Environment:
    build = trees.get("environment")
    if not (build or settings.model_fields_set):
        return default_environment()
    if build and settings.image:
        raise BadInput(f"{folder}: has both environment/Dockerfile and an image. Remove one.")
    image = built_image(build) if build else settings.image
    if not image and settings.limits != Limits():
        raise BadInput(f"{folder}: limits need a container. Name an image in task.toml.")
    if not image and settings.docker_network:
        raise BadInput(f"{folder}: docker_network needs a container. Name an image in task.toml.")
    environment = Environment(
        image=image,
        build=build,
        workdir=settings.workdir,
        limits=settings.limits,
        network=settings.network,
        docker_network=settings.docker_network,
        variables=settings.variables,
        mounts=mounts,
        prepare=_prepare(folder, settings, trees),
        set_up=SetUp(command=settings.set_up, timeout=settings.set_up_timeout) if settings.set_up else None,
        gpus=settings.gpus,
        grading_gpus=settings.grading_gpus,
        shared_memory_mb=settings.shared_memory_mb,
        sizes=settings.sizes,
    )
    return default_environment() if environment == default_environment() else environment


def _prepare(folder: Path, settings: TaskFile, trees: dict[str, Tree]) -> Prepare | None:
    if not settings.prepare:
        if settings.prepare_inputs is not None:
            raise BadInput(f"{folder}: has prepare_inputs and no prepare. Add the command, or remove them.")
        return None
    # A misspelt name would let tasks with different dependencies share them.
    files = trees.get("prepare") or trees.get("input")
    paths = files.paths() if files and settings.prepare_inputs else []
    names = (pattern for pattern in settings.prepare_inputs or () if "*" not in pattern)
    if missing := [name for name in names if not any(Prepare.names(name, path) for path in paths)]:
        raise BadInput(
            f"{folder}: prepare_inputs names {', '.join(missing)}, which input/ lacks. Fix the name, or end it with * "
            "if only some tasks have it."
        )
    return Prepare(
        command=settings.prepare,
        inputs=settings.prepare_inputs,
        timeout=settings.prepare_timeout,
        files=trees.get("prepare"),
    )


def _patch_in(folder: Path, name: str) -> Tree | None:
    if not os.path.lexists(path := f"{folder}/{name}"):
        return None
    if not os.path.isfile(path):
        raise BadInput(f"{path}: is not a file. Write the output of `git diff` to it.")
    return Tree.scan(Path(path))


def _solution(tree: Tree) -> Script:
    return Script(files=(tree,), path="/solution/solve.sh")


def _trees_in(folder: Path, settings: TaskFile, commits: Commits) -> dict[str, Tree]:
    present = {name: folder / name for name in _FOLDERS if os.path.exists(f"{folder}/{name}")}
    for path in present.values():
        if not path.is_dir():
            raise BadInput(f"{path}: is a file. Make it a folder.")
    trees = {n: Tree.scan(path) for n, path in present.items() if n not in _MARKS or (path / _MARKS[n]).exists()}
    for name, commit in (("input", settings.commit), ("prepare", settings.prepare and settings.prepare_commit)):
        if commit and not settings.repository:
            raise BadInput(f'{folder}: names a commit and no repository. Add a line such as repository = "../repo".')
        if commit and name in trees:
            raise BadInput(f"{folder}: has both input/ and a commit. Remove one.")
        if commit and settings.repository:
            trees[name] = commits.files_of(settings.repository, commit)
    if patch := _patch_in(folder, _TESTS_PATCH):
        if "tests" in trees:
            raise BadInput(f"{folder}: has both tests/ and {_TESTS_PATCH}. Remove one.")
        trees["tests"] = commits.patched(patch, trees.get("input"))
    # Git keeps no empty folder, so a task that starts from nothing has no input/.
    from_nothing = settings.grade and all(inner.name in _FOLDERS for inner in subfolders(folder))
    if "input" not in trees and not settings.image and "environment" not in trees and not from_nothing:
        raise BadInput(f"{folder / 'input'}: is missing. Put the files that the agent starts with there.")
    if "expected" not in trees and not settings.grade:
        raise BadInput(f"{folder / 'expected'}: is missing. Add it, or a [[grade]] in task.toml.")
    return trees


def _metadata_in(path: Path) -> tuple[dict[str, JsonValue], tuple[str, ...]]:
    """Return a task's labels, and a note on each value that cannot be used."""
    given = read_json(path) if path.exists() else {}
    if not isinstance(given, dict):
        raise BadInput(f'{path}: must hold one JSON object, such as {{"difficulty": "easy"}}.')
    metadata: dict[str, JsonValue] = {}
    notes = []
    for name, (kind, spellings) in _METADATA_KEYS.items():
        for key in (key for key in spellings if given.get(key) is not None):
            if (value := _as_label(given[key], kind)) is not None:
                metadata.setdefault(name, value)
            else:
                wanted = "a whole number" if kind is int else "text in quotes"
                notes.append(f"The {key} in {path.name} is left out, as it is not {wanted}.")
    return metadata, tuple(notes)


def _as_label(value: object, kind: type) -> str | int | None:
    if kind is str:
        return plain_name(value) if isinstance(value, str) else None
    # Some tools write 3 as 3.0, or as "3".
    number = _WHOLE_NUMBER.fullmatch(str(value))
    return int(number[1]) if number else None
