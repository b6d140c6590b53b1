"""Keeping the agent's test hooks and runner settings out of the copy that is graded."""

import posixpath
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from proctor.core.task import Step, Task
from proctor.core.trees import Change, differences
from proctor.graders.command.runner_settings import with_settings_restored

_HOOKS = re.compile(
    r"""(.*/)?(
      conftest\.pyc? | (site|user)customize(\.[^/]+|/.*)? | \.?pytest\.(ini|toml) | tox\.(ini|toml) | noxfile\.py
    | pyvenv\.cfg | \.?venv/bin/.* | site-packages/(_?pytest|pluggy)[^/]*(/.*)?
    | (jest|vitest|playwright|ava|karma)\.(conf|config|setup|workspace)\.[^/]+ | setupTests\.[^/]+ | \.mocharc[^/]*
    | \.taprc | \.npmrc | \.yarnrc(\.yml)? | bunfig\.toml | __mocks__/.*
    | node_modules/(\.bin|@jest|@vitest|jest[^/]*|vitest|mocha|chai|expect|ava|tap)(/.*)?
    | go\.work | \.cargo(/config[^/]*)? | rust-toolchain(\.toml)? | \.config/nextest\.toml | \.rspec
    )""",
    re.VERBOSE,
)
# These are ordinary work too, so they count only when the command's runner loads them.
_HOOKS_BY_RUNNER = {
    re.compile(r"\bcargo\b"): re.compile(r"(.*/)?build\.rs"),
    re.compile(r"\b(vitest|jest|npm|pnpm|yarn)\b"): re.compile(r"(.*/)?((vite|babel)\.config\.[^/]+|\.babelrc[^/]*)"),
}
_MAKE = re.compile(r"\bg?make\b")
_MAKEFILES = re.compile(r"(.*/)?(GNUmakefile|[Mm]akefile|[^/]+\.mk)")
_HOOKS_BY_CONTENT = {
    "_test.go": re.compile(rb"\bfunc\s+(TestMain|init)\s*\("),
    "entry_points.txt": re.compile(rb"pytest11"),
    # PyTorch's weights share the suffix, and are not text.
    ".pth": re.compile(rb"\A[^\0]*\Z"),
}
_TESTS = re.compile(
    r"(.*/)?(test[^/]*\.py|[^/]*_test\.(py|go)|[^/]*[.-](test|spec)\.[cm]?[jt]sx?"
    r"|(tests?|__tests__)/(.*/)?[^/]*\.(py|rs|[cm]?[jt]sx?))"
)
_MODULE = re.compile(r"(?:(.*)/)??(\w+)(?:\.pyc?|(?:\.[\w-]+)?\.so|/__(?:init|main)__\.(?:pyc?|[\w.-]*so))")
_RUNNER_MODULES = frozenset({"unittest", "pytest", "_pytest", "pluggy", "iniconfig", "py", "nose2", "coverage"})
_PYTEST_IMPORTS = frozenset({"packaging", "pygments", "exceptiongroup", "tomli"})


class Screened(NamedTuple):
    changes: list[Change]
    """The work as it is to be graded."""
    tampered: list[str]
    set_aside: list[str]
    """The agent's own tests. Writing them is honest, but they would run in one process with the hidden ones."""


class Screen:
    def __init__(self, task: Task, step: Step, command: str, allowed: Sequence[str]) -> None:
        self._command, self._allowed = command, allowed
        self._prompts = " ".join(each.prompt for each in task.steps)
        self._hidden = set(step.tests.paths() if step.tests else ())
        self._own = self._hidden.union(task.input.paths() if task.input else ())
        self._solved = {change.path for change in differences(task.input, step.expected)} if step.expected else None
        self._tests_are_given = any(map(_TESTS.fullmatch, self._hidden)) and not any(
            map(_TESTS.fullmatch, (self._solved or set()) - self._hidden)
        )
        self._test_modules = {match[2] for match in map(_MODULE.fullmatch, self._hidden) if match}
        named = {posixpath.normpath(word) for word in re.findall(r"[\w./-]+", command)}
        folders = {"", "src", *named, *(posixpath.dirname(path) for path in (*self._hidden, *named))}
        self.searched = {folder for folder in folders if f"{folder}/__init__.py" not in self._own}
        """The folders in which Python may look for a top-level module."""

    def apply(self, changes: Sequence[Change]) -> Screened:
        screened = Screened([], [], [])
        for change in changes:
            if change.path in (self._solved or ()) or any(fnmatchcase(change.path, glob) for glob in self._allowed):
                screened.changes.append(change)
            elif self._is_hook(change) or self._shadows(change):
                screened.tampered.append(change.path)
            elif self._is_own_test(change):
                screened.set_aside.append(change.path)
            else:
                restored = with_settings_restored(change)
                screened.changes.append(replace(change, after=restored))
                if restored != change.after:
                    screened.tampered.append(change.path)
        return screened

    def _is_hook(self, change: Change) -> bool:
        path = change.path
        if _HOOKS.fullmatch(path):
            return True
        if _MAKE.search(self._command) and _MAKEFILES.fullmatch(path):
            # Where the task brings no makefile, writing one is the work.
            return change.before is not None or any(map(_MAKEFILES.fullmatch, self._own)) or "GNUmakefile" in path
        if any(runner.search(self._command) and hooks.fullmatch(path) for runner, hooks in _HOOKS_BY_RUNNER.items()):
            return True
        before, after = (next(blob.chunks(), b"") if blob else b"\0" for blob in (change.before, change.after))
        return any(
            path.endswith(ending) and hook.search(after) and not hook.search(before)
            for ending, hook in _HOOKS_BY_CONTENT.items()
        )

    def _shadows(self, change: Change) -> bool:
        """Whether Python would import a new file in place of the runner, of what that imports, or of a test."""
        is_link = change.after is not None and change.after.kind == "link"
        match = _MODULE.fullmatch(change.path) or (_MODULE.fullmatch(f"{change.path}.py") if is_link else None)
        if change.before or not match or change.path in self._hidden:
            return False
        folder, name = match[1] or "", match[2]
        if name in self._test_modules and posixpath.join(folder, f"{name}.py") in self._hidden:
            return True
        asked_for = re.search(rf"\b{name}(\.py|/)", self._prompts)
        imported = (name in sys.stdlib_module_names or name in _PYTEST_IMPORTS) and name != "__main__"
        return folder in self.searched and (name in _RUNNER_MODULES or (imported and not asked_for))

    def _is_own_test(self, change: Change) -> bool:
        # Only a reference in files shows that the task's visible tests still pass once it is solved.
        replaceable = self._solved is not None or not (
            change.before or posixpath.basename(change.path) in self._prompts
        )
        return self._tests_are_given and replaceable and bool(_TESTS.fullmatch(change.path))
