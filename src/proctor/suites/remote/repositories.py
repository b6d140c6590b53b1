"""Fetching one commit of a git repository, with its submodules and its files in Git LFS."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.git import SUBMODULE, GitFailed, entries_of, git
from proctor.core.text import some
from proctor.sandboxes.scratch import remove_tree
from proctor.suites.remote.address import Address

_POINTER = b"version https://git-lfs.github.com/spec/v1"
_POINTER_BYTES = 1024
_SETTINGS = (
    # A commit gives the same bytes whatever the user's own settings are.
    *("core.autocrlf=false", "core.eol=lf", "core.symlinks=true", "core.attributesFile=/dev/null"),
    *("filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.clean=cat", "filter.lfs.required=false"),
    *("http.lowSpeedLimit=1", "http.lowSpeedTime=120"),
)


def resolve(address: Address) -> str:
    """Ask the server for the commit that an address's ref points to now."""
    ref = address.ref or "HEAD"
    # As in git, a tag wins over a branch. With ^{}, an annotated tag gives its commit.
    names = [f"{place}{ref}{peeled}" for place in ("", "refs/", "refs/tags/", "refs/heads/") for peeled in ("^{}", "")]
    lines = os.fsdecode(_git(address, Path("/"), "ls-remote", "--", address.remote.url, *names)).splitlines()
    commits = {name: commit for commit, _, name in (line.partition("\t") for line in lines)}
    if found := next((commits[name] for name in names if name in commits), None):
        return found
    raise BadInput(f"it has no branch or tag {ref!r}. After @, name one, or give a full commit hash.")


def download(address: Address, commit: str, target: Path) -> list[str]:
    """Write a commit's files to a new folder, with no history.

    Returns the submodules and LFS files outside the suite's folder, which are left out.
    """
    target.mkdir()
    git(target, "init", "--quiet", "--template=", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
    git(target, "remote", "add", "--", "origin", address.remote.url)
    try:
        _git(address, target, "fetch", "--quiet", "--no-tags", "--depth=1", "origin", commit)
    except GitFailed:
        # Some servers give no single commit.
        _git(address, target, "fetch", "--quiet", "--tags", "origin")
    try:
        entries = entries_of(target, commit)
    except GitFailed:
        raise BadInput(f"it has no commit {commit}. Check the hash after @.") from None
    _git(address, target, "checkout", "--quiet", "--detach", "--no-recurse-submodules", commit)
    suite = Path(os.path.realpath(target / address.folder))
    modules = [target / path for path, entry in entries.items() if entry.mode == SUBMODULE]
    if needed := [path for path in modules if path.is_relative_to(suite) or suite.is_relative_to(path)]:
        flags = ("--quiet", "--init", "--checkout", "--recursive", "--no-recommend-shallow")
        _git(address, target, "submodule", "update", *flags, "--", *(str(p.relative_to(target)) for p in needed))
    if (suite := Path(os.path.realpath(suite))).is_relative_to(target):
        _pull_large_files(address, suite)
    left_out = [*(path for path in modules if path not in needed), *pointers_in(target)]
    for path in [*(p for p in left_out if not p.is_relative_to(suite)), *target.rglob(".git")]:
        remove_tree(path) if path.is_dir() else path.unlink()
    return [str(path.relative_to(target)) for path in left_out]


def pointers_in(place: Path) -> Iterator[Path]:
    """Yield the files that only point to their content in Git LFS."""
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(place) for name in names)
    for path in [str(place)] if place.is_file() else inside:
        if len(_POINTER) < os.lstat(path).st_size < _POINTER_BYTES and not os.path.islink(path):
            with open(path, "rb") as file:
                if file.read(len(_POINTER)) == _POINTER:
                    yield Path(path)


def _pull_large_files(address: Address, suite: Path) -> None:
    pointers = list(pointers_in(suite))
    if pointers and not shutil.which("git-lfs"):
        raise BadInput(f"it keeps {some([path.name for path in pointers])} in Git LFS. Install git-lfs.")
    for repository in {next(up for up in path.parents if (up / ".git").exists()) for path in pointers}:
        only = f"/{suite.relative_to(repository)}" if repository in suite.parents else ""
        _git(address, repository, "lfs", "pull", f"--include={only}", "--exclude=")


def _git(address: Address, repository: Path, *arguments: str) -> bytes:
    return address.remote.git(repository, *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments)
