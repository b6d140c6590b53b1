"""The text that is improved: finding it among a variant's files, and giving the variant another in its place."""

import hashlib
import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proctor.core.customizations import SKILL_FILE, Skill
from proctor.core.errors import BadInput
from proctor.core.trees import Tree
from proctor.core.userfiles import read_text
from proctor.core.variant import Variant
from proctor.optimizer.settings import Part
from proctor.store.disk import writing
from proctor.suites.given_files import FRONT_MATTER

_DESCRIPTION = re.compile(r"""^["']?description["']?[ \t]*:.*(?:\n+[ \t].*)*""", re.MULTILINE)


@dataclass(frozen=True)
class Use:
    """How a variant uses a file."""

    role: str
    """The file's purpose in words, for the reflecting model."""
    key: str
    value: Any
    """The setting's value, in which the file or its skill's folder is a `Path`."""
    skill: Skill | None = None


def use_of(file: Path, variant: Variant, instructions: Sequence[Path]) -> Use | None:
    """Return how a variant uses the file at this resolved path, if it does."""
    if variant.instructions and file in instructions:
        return Use("the instructions that the agent is given for every task", "instructions", [*instructions])
    for skill in variant.skills:
        if _path_in(skill, file):
            return Use(f"the skill {skill.name}", "skills", [other.files.root for other in variant.skills], skill)
    if variant.options.get("system_prompt_file") == str(file):
        return Use("the agent's system prompt", "system_prompt_file", file)
    described = variant.options.get("tool_descriptions")
    paths = {tool: Path(str(path)) for tool, path in described.items()} if isinstance(described, dict) else {}
    if tools := [tool for tool, path in paths.items() if path == file]:
        return Use(f"the description of the agent's tool {', '.join(tools)}", "tool_descriptions", paths)
    if places := [item.target for item in variant.install if item.source.root == file]:
        installs = [{"source": item.source.root, "target": item.target} for item in variant.install]
        return Use(f"the file that the agent finds at {places[0]}", "install", installs)
    return None


def _path_in(skill: Skill, file: Path) -> str | None:
    return next((path for path in skill.files.paths() if (skill.files.root / path).resolve() == file), None)


@dataclass(frozen=True)
class Target:
    file: Path
    name: str
    """The file's name as the user gave it, which may be a link's."""
    use: Use
    part: Part | None
    whole: str
    """The file's text when it was read."""

    @classmethod
    def read(cls, given: Path, use: Use, part: Part | None) -> "Target":
        file = given.resolve()
        is_skill_file = use.skill is not None and _path_in(use.skill, file) == SKILL_FILE
        if part and not is_skill_file:
            raise BadInput(f"{given}: is not the {SKILL_FILE} of one of the variant's skills. Leave --part out.")
        return cls(file, given.name, use, (part or "body") if is_skill_file else None, read_text(file))

    @property
    def role(self) -> str:
        if self.part == "description":
            return f"the description of {self.use.role}, from which the agent decides whether to load that skill"
        return f"{'the body' if self.part else 'a file'} of {self.use.role}" if self.use.skill else self.use.role

    @property
    def text(self) -> str:
        """The part that may change."""
        if self.part == "description" and self.use.skill:
            return self.use.skill.description
        return self.whole[len(self._front_matter) :].strip()

    @property
    def _front_matter(self) -> str:
        return found[0] if self.part and (found := FRONT_MATTER.match(self.whole)) else ""

    def with_text(self, text: str) -> str:
        """Return the whole file, with this text in the place of its own."""
        if text == self.text:
            return self.whole
        front = self._front_matter
        if self.part == "description":
            # A JSON string is YAML, whatever it holds.
            line = f"description: {json.dumps(' '.join(text.split()), ensure_ascii=False)}"
            return _DESCRIPTION.sub(lambda _: line, front, count=1) + self.whole[len(front) :]
        return f"{front}\n\n{text}\n" if front else f"{text}\n"

    def settings_for(self, text: str, folder: Path) -> dict[str, Any]:
        """Write a copy with this text under `folder`, and return the setting that gives it to the variant."""
        skill, whole = self.use.skill, self.with_text(text)
        old, home = skill.files.root if skill else self.file, folder / digest(text)
        if not home.exists():
            files = skill.contents() | {str(_path_in(skill, self.file)): whole} if skill else {"": whole}
            unfinished = home.with_suffix(".partial")
            with writing(home):
                shutil.rmtree(unfinished, ignore_errors=True)
                Tree.from_files({str(Path(old.name, path)): content for path, content in files.items()}, unfinished)
                unfinished.rename(home)
        return {self.use.key: _swapped(self.use.value, old, home / old.name)}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _swapped(value: Any, old: Path, new: Path) -> Any:
    if isinstance(value, list):
        return [_swapped(item, old, new) for item in value]
    if isinstance(value, dict):
        return {key: _swapped(item, old, new) for key, item in value.items()}
    return new if value == old else value
