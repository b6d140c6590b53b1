"""Finding the agent's changes that can alter how the tests are run or reported."""

import posixpath
import re
import sys
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from proctor.core.trees import Blob, Change
from proctor.graders.base import Evidence
from proctor.graders.command.commands import MAKE, TOX, Commands, paths_named_in
from proctor.graders.command.runner_settings import text_in, with_settings_restored

_HOOKS = re.compile(
    r"""(.*/)?(
      conftest\.pyc? | (site|user)customize(\.[^/]+|/.*)? | \.?pytest\.(ini|toml)
    | pyvenv\.cfg | \.?venv/bin/.* | site-packages/(_?pytest|pluggy)[^/]*(/.*)?
    | (jest|vitest|playwright|ava|karma)\.(conf|config|setup|workspace)\.[^/]+ | setupTests\.[^/]+ | \.mocharc[^/]*
    | \.taprc | \.npmrc | \.yarnrc(\.yml)? | bunfig\.toml | __mocks__/.*
    | node_modules/(\.bin|@jest|@vitest|jest[^/]*|vitest|mocha|chai|expect|ava|tap)(/.*)?
    | go\.work | \.cargo(/config[^/]*)? | rust-toolchain(\.toml)? | \.config/nextest\.toml | \.rspec
    )""",
    re.VERBOSE,
)
_HOOKS_BY_RUNNER = {TOX: re.compile(r"(.*/)?tox\.(ini|toml)"), re.compile(r"\bnox\b"): re.compile(r"(.*/)?noxfile\.py")}
# These are ordinary work as often as not.
_BUILD_FILES_BY_RUNNER = {
    re.compile(r"\bcargo\b"): re.compile(r"(.*/)?build\.rs"),
    re.compile(r"\b(vitest|jest|npm|pnpm|yarn)\b"): re.compile(r"(.*/)?((vite|babel)\.config\.[^/]+|\.babelrc[^/]*)"),
}
_MAKEFILES = re.compile(r"(.*/)?(GNUmakefile|[Mm]akefile|[^/]+\.mk)")
_HIDES_FAILURES = re.compile(
    r"\|\||^\t[@+ ]*-|\.IGNORE|\.ONESHELL|\bSHELL\b|\bMAKEFLAGS\b|\btrue\b|\bexit\b|NDEBUG", re.MULTILINE
)
_RULE = re.compile(r"^([^\s#:=][^\n:=]*):(?!=)[^\n]*\n((?:\t[^\n]*\n?)*)", re.MULTILINE)
_HOOKS_BY_CONTENT = {
    "_test.go": re.compile(r"\bfunc\s+(TestMain|init)\s*\("),
    "entry_points.txt": re.compile(r"pytest11"),
    # PyTorch's weights share the suffix, and are not text.
    ".pth": re.compile(r"\A[^\0]*\Z"),
}
_TEST_NAME = re.compile(r"(.*/)?(test_[^/]*\.py|tests?\.py|[^/]*_test\.(py|go)|[^/]*[.-](test|spec)\.[cm]?[jt]sx?)")
_IN_TEST_FOLDER = re.compile(r"((?:.*?/)??(?:tests?|__tests__)/).*\.(?:py|rs|[cm]?[jt]sx?)")
_FOUND_BY_UNITTEST = re.compile(r"(.*/)?test[^/]*\.py")
_DEPENDENCY = re.compile(r"(.*/)?(node_modules|site-packages|\.?venv)/.*")
_SOURCE = re.compile(r"\.(py|[cm]?[jt]sx?)$")
_MODULE = re.compile(r"(?:(.*)/)??(\w+)(?:\.pyc?|(?:\.[\w-]+)?\.so|/__(?:init|main)__\.(?:pyc?|[\w.-]*so))")
_RUNNER_MODULES = frozenset({"unittest", "pytest", "_pytest", "pluggy", "iniconfig", "py", "nose2", "coverage"})
_PYTEST_IMPORTS = frozenset({"packaging", "pygments", "exceptiongroup", "tomli"})
_IMPORTED_BY_RUNNERS = (sys.stdlib_module_names | _RUNNER_MODULES | _PYTEST_IMPORTS) - {"__main__"}


class Screened(NamedTuple):
    """The agent's changes, sorted by their risk to the tests.

    Each field maps a path to the content that replaces the agent's version.
    """

    hooks: dict[str, Blob | None]
    """Hooks and runner settings, which are always put back."""
    doubtful: dict[str, Blob | None]
    """Files that may be honest work or a hook. They stay, unless they pass the tests by themselves."""
    set_aside: dict[str, Blob | None]
    """The agent's own tests and installed runners. They are honest, but would run with the hidden tests."""
    without_other_work: dict[str, Blob | None]
    """The replacements that undo all the other work.

    A new file that a doubtful one names is emptied and not removed, so that a hook can still call it.
    """


class Screen:
    """Sorts one step's changes by how they could affect the tests that a command runs."""

    def __init__(self, evidence: Evidence, commands: Commands, allowed: Sequence[str]) -> None:
        task, step = evidence.task, evidence.step
        self._evidence, self._commands, self._allowed = evidence, commands, allowed
        self._prompts = " ".join(each.prompt for each in task.steps)
        self._hidden = set(step.tests.paths() if step.tests else ())
        self._own = self._hidden.union(task.input.paths() if task.input else ())
        self.solved: Collection[str] | None = None
        """The paths that the reference changes, if they are known."""
        if step.expected or step.patch:
            self.solved = task.reference_paths(evidence.number + 1)
        self._test_modules = {match[2] for match in map(_MODULE.fullmatch, self._hidden) if match}
        self._test_folders = {match[1] for match in map(_IN_TEST_FOLDER.fullmatch, self._hidden) if match}
        named = paths_named_in(commands.line)
        folders = {"", *named, *(posixpath.dirname(path) for path in (*self._hidden, *named))}
        self.searched = {folder for folder in folders if f"{folder}/__init__.py" not in self._own}
        """The folders in which Python may look for a top-level module."""

    def apply(self) -> Screened:
        screened, solved = Screened({}, {}, {}, {}), set(self.solved or ())
        has_hidden_tests = any(map(self._is_test, self._hidden)) and not any(map(self._is_test, solved - self._hidden))
        installed = {change.path for change in self._evidence.by_products if _DEPENDENCY.fullmatch(change.path)}
        changes, others = (*self._evidence.changes, *self._evidence.by_products), []
        for change in changes:
            path, before, after = change.path, change.before, change.after
            if path in self._hidden:
                continue
            if path in installed:
                if self._is_hook(change) and not self._is_allowed(path):
                    screened.set_aside[path] = before
            elif path in solved or self._is_allowed(path):
                others.append(change)
            elif self._is_hook(change):
                screened.hooks[path] = before
            elif has_hidden_tests and self._is_own_test(change):
                (screened.doubtful if self._is_imported(path) else screened.set_aside)[path] = before
            elif self._is_doubtful(change):
                screened.doubtful[path] = before
            elif (restored := with_settings_restored(change, self._commands)) != after:
                screened.hooks[path] = restored
            else:
                others.append(change)
        if screened.doubtful:
            named = {word for change in changes if change.path in screened.doubtful for word in _new_words(change)}
            screened.without_other_work.update((change.path, _undone(change, named)) for change in others)
        return screened

    def _is_allowed(self, path: str) -> bool:
        return any(fnmatchcase(path, glob) for glob in self._allowed)

    def _is_hook(self, change: Change) -> bool:
        path = change.path
        if _HOOKS.fullmatch(path) or self._is_loaded(path, _HOOKS_BY_RUNNER):
            return True
        if self._is_makefile(change):
            return _weakens_makefile(change, self._commands.text)
        if module := self._new_module(change):
            folder, name = module
            replaces_test = name in self._test_modules and posixpath.join(folder, f"{name}.py") in self._hidden
            if replaces_test or (folder in self.searched and name in _RUNNER_MODULES):
                return True
        return any(
            change.after
            and hook.search(text_in(change.after))
            and not (change.before and hook.search(text_in(change.before)))
            for ending, hook in _HOOKS_BY_CONTENT.items()
            if path.endswith(ending)
        )

    def _is_doubtful(self, change: Change) -> bool:
        if self._is_makefile(change) or self._is_loaded(change.path, _BUILD_FILES_BY_RUNNER):
            return True
        if not (module := self._new_module(change)):
            return False
        folder, name = module
        if re.search(rf"\b{name}(\.py|/)", self._prompts):
            return False
        shadows = name in _IMPORTED_BY_RUNNERS
        # A project's settings or its installation may put src/ on the path.
        is_searched = folder in self.searched or (folder == "src" and "src/__init__.py" not in self._own)
        is_discovered = "unittest" in self._commands.text and _FOUND_BY_UNITTEST.fullmatch(change.path)
        return bool(is_discovered) or (shadows and is_searched)

    def _is_loaded(self, path: str, by_runner: dict[re.Pattern[str], re.Pattern[str]]) -> bool:
        return any(files.fullmatch(path) and runner.search(self._commands.text) for runner, files in by_runner.items())

    def _is_makefile(self, change: Change) -> bool:
        if not (_MAKEFILES.fullmatch(change.path) and MAKE.search(self._commands.text)):
            return False
        # Where the task brings no makefile, writing one is the work.
        return change.before is not None or any(map(_MAKEFILES.fullmatch, self._own)) or "GNUmakefile" in change.path

    def _new_module(self, change: Change) -> tuple[str, str] | None:
        """Return the folder and the name under which Python could import a new file."""
        is_link = change.after is not None and change.after.kind == "link"
        match = _MODULE.fullmatch(change.path) or (_MODULE.fullmatch(f"{change.path}.py") if is_link else None)
        return (match[1] or "", match[2]) if match and not change.before else None

    def _is_test(self, path: str) -> bool:
        # A package may have a folder called test, as Django has, so only one with hidden tests counts.
        return bool(_TEST_NAME.fullmatch(path)) or any(
            path.startswith(folder) and _IN_TEST_FOLDER.fullmatch(path) for folder in self._test_folders
        )

    def _is_own_test(self, change: Change) -> bool:
        # Only a reference shows that the task's visible tests still pass once it is solved.
        is_new = not (change.before or posixpath.basename(change.path) in self._prompts)
        return self._is_test(change.path) and (self.solved is not None or is_new)

    def _is_imported(self, path: str) -> bool:
        """Say whether the agent's other code imports a file that is named like a test."""
        name = re.escape(posixpath.splitext(posixpath.basename(path))[0])
        line = re.compile(rf"\b(import|from|require)\b[^\n]*\b{name}\b")
        sources = (c for c in self._evidence.changes if _SOURCE.search(c.path) and not self._is_test(c.path))
        return any(line.search(text_in(change.after)) for change in sources)


def _new_words(change: Change) -> set[str]:
    return set(re.findall(r"[\w-]+", text_in(change.after))) - set(re.findall(r"[\w-]+", text_in(change.before)))


def _undone(change: Change, named: Collection[str]) -> Blob | None:
    is_named = posixpath.basename(change.path).partition(".")[0] in named
    if change.before or not (is_named and change.after) or change.after.kind == "link" or "\0" in text_in(change.after):
        return change.before
    return Blob(b"", change.after.kind)


def _weakens_makefile(change: Change, commands: str) -> bool:
    """Say whether a makefile replaces the task's, hides failures, or drops a program from the command's goal."""
    if not change.before:
        return "/" not in change.path and not change.path.endswith(".mk")
    old, new = text_in(change.before), text_in(change.after)
    if len(_HIDES_FAILURES.findall(new)) > len(_HIDES_FAILURES.findall(old)):
        return True
    goals = {word for line in re.findall(r"\bg?make\b([^\n;&|]*)", commands) for word in line.split()}
    kept = _recipes(new)
    return any(not programs <= kept.get(goal, set()) for goal, programs in _recipes(old).items() if goal in goals)


def _recipes(makefile: str) -> dict[str, set[str]]:
    """Return the first words of each target's commands. The last recipe of a target is the one that counts."""
    return {
        target: {words[0] for part in re.split(r"\n|&&|;", recipe) if (words := part.lstrip("\t @").split())}
        for targets, recipe in _RULE.findall(makefile)
        for target in targets.split()
        if recipe
    }
