"""The git repository in a workspace, which holds the task's starting commit and its history, but no later commit."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial

from proctor.core.errors import WorkspaceError
from proctor.core.task import Hook, Task
from proctor.core.threads import offload
from proctor.core.trees import Blob
from proctor.sandboxes.base import Sandbox
from proctor.trial.history import Histories, History
from proctor.trial.setup import run_hook
from proctor.trial.spec import TrialContext

_FIRST_COMMIT = (
    "git init -q && git config user.name Proctor && git config user.email proctor@localhost"
    " && git add -A && git commit -q --allow-empty -m Start"
)
# Each repository is fetched into a new one, which so gets no later object, other branch, stash, reflog or remote.
_CUT_HISTORY = """
set -e
while [ ! -e .git ] && [ "$PWD" != / ]; do cd ..; done
[ -e .git ] || exit 0
command -v git >/dev/null || exec rm -rf .git
git rev-parse --git-dir >/dev/null
git rev-parse -q --verify HEAD >/dev/null || { rm -rf .git; exec git init -q; }
folders=$(pwd; git submodule foreach --quiet --recursive pwd)
each() { echo "$folders" | while IFS= read -r folder; do cd "$folder"; "$1" </dev/null; done; }
new() { git --git-dir=.git-new "$@"; }
copy() {
    git init -q --bare .git-new
    branch=$(git symbolic-ref -q HEAD || echo refs/heads/main)
    new symbolic-ref HEAD "$branch"
    tags=$(git tag --merged HEAD | sed 's,.*,refs/tags/&:refs/tags/&,')
    new fetch -q --no-tags --update-shallow "$PWD" "HEAD:$branch" $tags
    new config core.bare false
    new config user.name "$(git config user.name || echo Proctor)"
    new config user.email "$(git config user.email || echo proctor@localhost)"
    rm -f .git-new/FETCH_HEAD
}
swap() { rm -rf .git; mv .git-new .git; git reset -q; }
each copy
each swap
"""
_COMMITS_LEFT_OUT = (
    "The agent's commits and checkouts were left out: graders get its files, in the starting repository."
)


async def history_for(context: TrialContext) -> History | None:
    """Return the history of a task whose input is a repository. It is made once for the run."""
    task, services = context.spec.task, context.services
    if not task.repository or task.git:
        return None

    unused = nullcontext(Histories(task.repository, services.scratch))
    histories = await services.resources.get((Histories, task.repository, services.scratch), lambda: unused)

    @asynccontextmanager
    async def made() -> AsyncIterator[History]:
        yield await offload(partial(histories.up_to, task.commit))

    return await services.resources.get((histories, task.commit), made)


async def prepare_agent_git(sandbox: Sandbox, task: Task, history: History | None, *, keep_future: bool) -> None:
    """Give the agent its task's repository. An image's own is cut at its starting commit, unless `keep_future`."""
    if task.git or history:
        await _make_repository(sandbox, history, _FIRST_COMMIT)
    elif sandbox.runs_images and sandbox.workspace.may_be_in_git and not keep_future:
        await run_hook(sandbox, Hook(command=_CUT_HISTORY), "cutting the git history at its starting commit")


async def prepare_grader_git(sandbox: Sandbox, task: Task, history: History | None) -> None:
    """Give a grader the repository that the agent began with. A sandbox without git gets no first commit."""
    if task.git or history:
        await _make_repository(sandbox, history, f"command -v git >/dev/null || exit 0; {_FIRST_COMMIT}")


@asynccontextmanager
async def noting_commits(sandbox: Sandbox, context: TrialContext) -> AsyncIterator[None]:
    """Add a caveat if HEAD moves inside the block, since the agent's `.git` is not stored."""

    async def reflog() -> bytes | None:
        with suppress(WorkspaceError):
            return await sandbox.workspace.read(".git/logs/HEAD")
        return None

    task = context.spec.task
    if not (task.git or task.repository):
        yield
        return
    before = await reflog()
    yield
    if await reflog() != before:
        context.add_caveat(_COMMITS_LEFT_OUT)


async def _make_repository(sandbox: Sandbox, history: History | None, first_commit: str) -> None:
    if history or sandbox.runs_images:
        await sandbox.workspace.write_many([(".git", None)])
    if untracked := sandbox.spec.untracked:
        # Git would otherwise copy the prepared dependencies in each trial.
        rules = "".join("/" + re.sub(r"([\\*?\[])", r"\\\1", folder) + "/\n" for folder in untracked)
        await sandbox.workspace.write_many([(".git/info/exclude", Blob(os.fsencode(rules)))])
    if history is None:
        await run_hook(sandbox, Hook(command=first_commit), "making the task's git repository")
        return
    files = history.files | {"objects/info/alternates": Blob(os.fsencode(sandbox.locate(history.objects)) + b"\n")}
    await sandbox.workspace.write_many((f".git/{name}", blob) for name, blob in files.items())
