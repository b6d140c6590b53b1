"""Reading a skill's folder, or other files for the agent, without the answers and API keys among them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from proctor.agents import snapshots
from proctor.core.customizations import SKILL_FILE, Skill
from proctor.core.errors import BadInput
from proctor.core.trees import Tree
from proctor.core.userfiles import read_text

EVALS = "evals"
_MAX_FILES = 20_000
# The last two are left by skill-creator's runs, and quote the assertions.
_PRIVATE_FILES = (".env", "evals.json", "eval_queries.json", "eval_metadata.json", "grading.json")
_MAX_QUERY_FILE_BYTES = 1 << 20
FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_SKILL_NAME = re.compile(r"\w[\w .:+-]{0,79}")


def read_skill(folder: Path) -> Skill:
    """Read the skill in a folder that has a SKILL.md."""
    file = folder / SKILL_FILE
    fields = _front_matter(read_text(file))
    name, description = skill_name(folder), fields.get("description")
    if not description:
        raise BadInput(
            f"{file}: has no description, so no agent would load it. Begin it with the lines "
            "---, name: NAME, description: WHEN TO USE IT, and ---."
        )
    if not _SKILL_NAME.fullmatch(name):
        raise BadInput(
            f"{file}: {name!r:.100} is not a valid name for a skill. Use up to 64 letters, digits and hyphens."
        )
    return Skill(name=name, description=description, files=given_files(folder))


def skill_name(folder: Path) -> str:
    """Return the name in a skill's SKILL.md, or else its folder's name. The name is not validated."""
    with suppress(BadInput):
        return _front_matter(read_text(folder / SKILL_FILE)).get("name") or folder.resolve().name
    return folder.resolve().name


def _front_matter(text: str) -> dict[str, str]:
    import yaml

    block = found[1] if (found := FRONT_MATTER.match(text)) else ""
    with suppress(yaml.YAMLError, RecursionError):
        if isinstance(fields := yaml.load(block, yaml.BaseLoader), dict):
            return {key: value.strip() for key, value in fields.items() if isinstance(value, str)}
    # Many real descriptions hold a colon and no quotes, which is not YAML.
    pairs = re.findall(r"^([\w-]+):(.*(?:\n[ \t].*)*)", block, re.MULTILINE)
    return {key: " ".join(value.split()).lstrip(">|- ").strip("\"'") for key, value in pairs}


def given_files(root: Path) -> Tree:
    """Scan a file or folder for the agent, leaving out evals, their results and API keys."""
    left_out = {EVALS}
    for number, name in enumerate(Tree(root=root, digest="", left_out=(EVALS,), follows_links=True).walk()):
        if number == _MAX_FILES:
            raise BadInput(f"{root}: holds over {_MAX_FILES:,} files. Name a smaller folder.")
        left_out.update(_private_parts(root, PurePosixPath(name)))
    return Tree.scan(root, left_out=tuple(sorted(left_out)), follows_links=True)


def _private_parts(root: Path, name: PurePosixPath) -> Iterator[str]:
    """Yield a file's path, or those of the folders above it, if the agent must not see them."""
    file = root / name
    yield from (str(folder) for folder in name.parents if folder.name == EVALS or is_results_folder(root / folder))
    if name.name == "manifest.json" and snapshots.is_proctors(file.parent):
        yield str(name.parent)
    elif name.name and is_private(file):
        yield str(name)


def is_private(file: Path) -> bool:
    """Say whether a file holds API keys or the answers of evals, whichever folder it is in."""
    return file.name in _PRIVATE_FILES or holds_trigger_queries(file)


def is_results_folder(folder: Path) -> bool:
    """Say whether a folder holds the answers and copies of the skill from skill-creator's runs."""
    return folder.name.endswith("-workspace") and any(folder.glob("iteration-*"))


def holds_trigger_queries(file: Path) -> bool:
    if file.suffix.lower() not in (".json", ".jsonl"):
        return False
    with suppress(OSError, BadInput):
        return file.stat().st_size <= _MAX_QUERY_FILE_BYTES and '"should_trigger"' in read_text(file)
    return False
