"""The earlier copies of the tested skills, from a folder or a git revision."""

import os
from collections.abc import Mapping
from pathlib import Path

from proctor.core.customizations import Skill
from proctor.core.errors import BadInput
from proctor.core.git import GitFailed, git, git_words
from proctor.core.text import some
from proctor.core.trees import Tree
from proctor.suites.given_files import read_skill, skill_name
from proctor.suites.skills.layout import skill_folders


def old_skills(source: Path | str, skills: Mapping[str, Skill], scratch: Path) -> dict[str, Skill]:
    """Return the old copy of each skill that has one. A revision is checked out in `scratch`."""
    if not skills:
        return {}
    present = [skill.files.root for skill in skills.values()]
    if isinstance(source, Path):
        folders = skill_folders(source)
    else:
        repository, commit = _commit(present[0], source)
        root = Tree.from_git(repository, commit, scratch).root
        # A repository may hold several copies of a skill, so its present place comes first.
        places = {root / os.path.relpath(folder, repository) for folder in present}
        folders = sorted(skill_folders(root), key=lambda folder: folder not in places)
    found = {skill_name(folder): folder for folder in reversed(folders)}
    if not found.keys() & skills.keys():
        has = f"only other skills ({some(sorted(found))})" if found else "no skill"
        raise BadInput(f"--old-skill {source}: has {has}. Name an earlier copy of {some(list(skills))}.")
    old = {name: read_skill(found[name]) for name in skills if name in found}
    for name, skill in old.items():
        at, new = skill.files.root, skills[name].files
        if at.is_relative_to(new.root) and not new.leaves_out(at.relative_to(new.root).as_posix()):
            raise BadInput(f"--old-skill {source}: is the skill itself, or lies inside it. Keep the copy elsewhere.")
    return old


def _commit(folder: Path, revision: str) -> tuple[Path, str]:
    """Return the repository that holds a folder, and a revision's commit in it."""
    no_folder = f"--old-skill {revision}: no such folder"
    try:
        repository = Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    except GitFailed as error:
        raise BadInput(f"{no_folder}, and git finds no repository in which it could be a revision ({error}).") from None
    try:
        (commit,) = git_words(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except GitFailed:
        raise BadInput(
            f"{no_folder}, and {repository} has no such revision. In a shallow clone, fetch it first."
        ) from None
    return repository, commit
