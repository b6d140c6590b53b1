"""Aider's polyglot benchmark: Exercism's exercises, with two tries each."""

from pathlib import Path

from pydantic import Field

from proctor.core.errors import BadInput
from proctor.core.task import GraderSpec, Step, Suite, Task
from proctor.core.trees import Tree
from proctor.core.userfiles import plain_name
from proctor.core.values import Settings
from proctor.suites.base import Reader
from proctor.suites.native import subfolders
from proctor.suites.polyglot.exercise import CONFIG, Exercise
from proctor.suites.polyglot.toolchain import Toolchain

_TRIES = 2
_AGENT_SECONDS = 1800
_TEST_SECONDS = 180
_PRACTICE = ("exercises/practice", "*/exercises/practice")
_AS_AIDER = "Graded as by Aider's harness: the tests' exit code alone decides. --set strict=true guards against cheats."
_STRICT = "Graded more strictly than by Aider's harness: the agent's own tests and test settings are left out."


class PolyglotOptions(Settings):
    strict: bool = False
    """Apply the `command` grader's guards against cheating, which Aider's harness does not have."""
    image: str | None = Field(default=None, pattern=r"^\w[\w./:@-]*$")
    """A container image that has the toolchains, in place of this machine's."""


class PolyglotReader(Reader):
    Options = PolyglotOptions

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return any((folder / CONFIG).is_file() for folder in _exercise_folders(root))

    def read(self, options: PolyglotOptions) -> Suite:
        if not self.recognises(self.root):
            raise BadInput(
                f"{self.root}: holds no exercises. Each needs a file LANGUAGE/exercises/practice/NAME/{CONFIG}."
            )
        places = {folder: self.scratch / str(number) for number, folder in enumerate(_exercise_folders(self.root))}
        tasks = self._read_each(places, lambda folder: self._task(Exercise.read(folder), options, places[folder]))
        notes = (_STRICT if options.strict else _AS_AIDER,)
        return Suite(name=self.name, format="polyglot", tasks=tasks, notes=notes)

    def _task(self, exercise: Exercise, options: PolyglotOptions, scratch: Path) -> Task:
        language = exercise.language
        unread = Task(id=f"{language.name}-{plain_name(exercise.name)}", steps=(), tags=(language.name,))
        if not self.wants(unread):
            return unread
        files = exercise.files()
        try:
            environment = language.environment(exercise.name, files, scratch / "prepare")
        except BadInput as error:
            raise BadInput(f"{exercise.folder}: {error}") from None
        grader = {"type": "command", "run": language.test, "timeout": _TEST_SECONDS}
        lenient = {} if options.strict else {"allow": ["*"], "trust_exit_code": True}
        step = Step(
            prompt=exercise.prompt(),
            graders=(GraderSpec.model_validate(grader | lenient),),
            timeout=_AGENT_SECONDS,
            expected=Tree.from_files(files.stubs | files.example, scratch / "expected") if files.example else None,
            tests=Tree.from_files(files.hidden, scratch / "tests"),
        )
        return Task(
            id=unread.id,
            steps=(step,),
            input=Tree.from_files(files.stubs, scratch / "input"),
            environment=environment.model_copy(update={"image": options.image}),
            tries=_TRIES,
            extension=Toolchain(language=language.name, tools=language.tools),
            tags=unread.tags,
            metadata={"category": language.name},
            needs_precheck=False,
        )


def _exercise_folders(root: Path) -> list[Path]:
    if (root / CONFIG).is_file():
        return [root]
    tracks = sorted(track for pattern in _PRACTICE for track in root.glob(pattern) if track.is_dir())
    return [folder for track in tracks for folder in subfolders(track)]
