"""Reading one of Exercism's exercises: its prompt, and which of its files the agent gets."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from proctor.core.errors import BadInput
from proctor.core.trees import Blob, Tree
from proctor.core.userfiles import read_json, read_text, validate
from proctor.core.values import Value
from proctor.suites.polyglot.languages import LANGUAGES, Files, Language

CONFIG = ".meta/config.json"
_NOTES_AND_ANSWERS = (".meta", ".docs", ".approaches", ".articles")
_PROMPT = (".docs/introduction.md", ".docs/instructions.md", ".docs/instructions.append.md")
_CLOSING = (
    "Carry out these instructions by changing {files}. Keep the names of the functions and classes that are there, as "
    "tests that you cannot see rely on them. Use the standard library alone, and install no package."
)
_CARGO, _EXAMPLE_CARGO = "Cargo.toml", ".meta/Cargo-example.toml"
_JAVA, _EXAMPLE_JAVA = "src/main/java/", ".meta/src/reference/java/"


class _Roles(Value):
    solution: tuple[str, ...]
    test: tuple[str, ...]
    example: tuple[str, ...] = ()


class _Config(Value):
    files: _Roles


@dataclass(frozen=True)
class Exercise:
    folder: Path
    roles: _Roles
    language: Language

    @classmethod
    def read(cls, folder: Path) -> Self:
        roles = validate(_Config, read_json(folder / CONFIG), folder / CONFIG).files
        suffixes = {PurePosixPath(path).suffix for path in roles.test}
        if not (language := next((found for found in LANGUAGES if found.suffix in suffixes), None)):
            known = ", ".join(language.suffix for language in LANGUAGES)
            raise BadInput(
                f"{folder / CONFIG}: names no test file that ends in one of {known}. "
                "Move the exercise out of the suite."
            )
        return cls(folder, roles, language)

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def editable(self) -> list[str]:
        """The files that the agent is asked to change."""
        others = {_CARGO, "CMakeLists.txt", *self.roles.test, *self.roles.example}
        return [path for path in self.roles.solution if path not in others]

    def prompt(self) -> str:
        paths = (self.folder / name for name in _PROMPT)
        texts = [read_text(path).strip() for path in paths if path.exists() or path.name == "instructions.md"]
        if not any(texts):
            raise BadInput(f"{self.folder / _PROMPT[1]}: is blank. Write the exercise's instructions in it.")
        return "\n\n".join([*filter(None, texts), _CLOSING.format(files=", ".join(self.editable))])

    def files(self) -> Files:
        found = dict(Tree.scan(self.folder).files())
        if missing := [path for path in (*self.editable, *self.roles.test, *self.roles.example) if path not in found]:
            raise BadInput(f"{self.folder / CONFIG}: names {', '.join(missing)}, which the exercise lacks. Restore it.")
        if not self.editable:
            raise BadInput(f"{self.folder / CONFIG}: names no file to change. List one under files.solution.")
        # Cargo.toml cannot be put back with the tests, as some examples need one of their own.
        stubs = {path: found[path] for path in (*self.editable, _CARGO) if path in found}
        hidden = {
            path: self.language.with_all_tests(blob) if path in self.roles.test else blob
            for path, blob in found.items()
            if path not in (*stubs, *self.roles.example) and path.partition("/")[0] not in _NOTES_AND_ANSWERS
        }
        return Files(stubs, hidden, self._example(found))

    def _example(self, found: dict[str, Blob]) -> dict[str, Blob]:
        """Return the example's files under the names of the stubs that they replace."""
        if java := [path for path in self.roles.example if path.startswith(_EXAMPLE_JAVA)]:
            return {path.replace(_EXAMPLE_JAVA, _JAVA): found[path] for path in java}
        by_suffix = {PurePosixPath(path).suffix: found[path] for path in self.roles.example}
        example = {path: blob for path in self.editable if (blob := by_suffix.get(PurePosixPath(path).suffix))}
        return example | ({_CARGO: found[_EXAMPLE_CARGO]} if _EXAMPLE_CARGO in found else {})
