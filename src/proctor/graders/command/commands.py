"""Finding what a grader's command runs: its own line, and the task's scripts that the line calls."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain, groupby

from proctor.core.trees import Blob, Tree

_SEPARATORS = frozenset({"&&", "||", "|", ";", "&", "("})
_INSTALLED = re.compile(r"\w[\w.+-]*|/[\w./+-]+|(\./)?(\.?venv/bin|node_modules/\.bin)/[\w.+-]+")
_WRAPPERS = frozenset({"exec", "env", "time", "if", "then", "else", "do", "!"})
# After one of these, a missing program may be one that the agent was to write.
_MAY_SUPPLY_PROGRAMS = re.compile(r"\bPATH=|(?:^|[;&|(])\s*(?:\.|source|eval)\s|\binstall\b", re.MULTILINE)
_PACKAGE_MANAGER = re.compile(r"\b(npm|pnpm|yarn|bun|lerna|turbo|nx|node --run)\b")
_LARGEST_SCRIPT = 1 << 18
MAKE = re.compile(r"\bg?make\b")
TOX = re.compile(r"\btox\b(?!\.)")


class Commands:
    """A grader's command line, with the task's own scripts, makefile and package scripts that it calls."""

    def __init__(self, line: str, given: Tree | None, hidden: Tree | None) -> None:
        self.line = line
        self._hidden = set(hidden.paths() if hidden else ())
        self._places = {path: tree.root / path for tree in (given, hidden) if tree for path in tree.paths()}
        self._scripts: dict[str, Blob] = {}
        self._package_scripts: dict[str, str] = {}
        self._texts = [line]
        for text in self._texts:
            self._texts += self._reached_from(text)
        self.text = "\n".join([*self._texts, *self._programs_named()])
        """The line and its scripts as one text, with the Python and JavaScript files that they name."""

    @property
    def uses_package_scripts(self) -> bool:
        return bool(_PACKAGE_MANAGER.search(self.text))

    def names(self, variable: str) -> bool:
        """Say whether the commands or the hidden tests mention one of Proctor's environment variables."""
        return variable in self._variables

    @cached_property
    def _variables(self) -> set[str]:
        hidden = (blob.data.decode("latin-1") for blob in map(self._read, self._hidden) if blob)
        return {name for text in chain([self.text], hidden) for name in re.findall(r"PROCTOR_\w+", text)}

    def repaired_scripts(self) -> Iterator[tuple[str, Blob]]:
        """Yield a fixed copy of each hidden script that has CRLF or a BOM, or is not executable."""
        for path, blob in self._scripts.items():
            if path in self._hidden:
                data = blob.data.removeprefix(b"\xef\xbb\xbf")
                is_windows = data.partition(b"\n")[0].endswith(b"\r")
                repaired = Blob(data.replace(b"\r\n", b"\n") if is_windows else data, "executable")
                if repaired != blob:
                    yield path, repaired

    def programs_of_line(self) -> list[str]:
        """Return the programs that the line itself starts, except those that the agent's work may supply."""
        return _programs_in(_MAY_SUPPLY_PROGRAMS.split(self.line)[0])

    def starts(self, name: str) -> bool:
        """Say whether the commands start this program or Python module, and the work is not meant to supply it."""
        if re.search(rf"python[\d.]* (?:-\w+ )*-m ?{re.escape(name)}\b", self.text):
            return True
        if name in self.programs_of_line():
            return True
        if _MAY_SUPPLY_PROGRAMS.search(self.line):
            return False
        lines = (line for text in self._texts[1:] for line in _MAY_SUPPLY_PROGRAMS.split(text)[0].splitlines())
        return any(name in _programs_in(re.sub(r"^(#!(\S*/env )?|\t[@+-]*)", "", line)) for line in lines)

    def _reached_from(self, text: str) -> list[str]:
        makefiles = {"GNUmakefile", "Makefile", "makefile"} if MAKE.search(text) else set()
        found = []
        for path in sorted((paths_named_in(text) | makefiles) & self._places.keys() - self._scripts.keys()):
            blob = self._read(path)
            is_shell = path.endswith((".sh", ".bash")) or re.search(rf"\b(ba)?sh (\./)?{re.escape(path)}", text)
            if blob and (is_shell or path in makefiles or blob.data.removeprefix(b"\xef\xbb\xbf").startswith(b"#!")):
                self._scripts[path] = blob
                found.append(blob.data.decode("utf-8-sig", "replace"))
        if _PACKAGE_MANAGER.search(text) and (package := self._read("package.json")):
            with suppress(ValueError, AttributeError):
                for name, line in json.loads(package.data).get("scripts", {}).items():
                    if name not in self._package_scripts and re.search(rf"\s{re.escape(name)}(?![\w:-])", text):
                        self._package_scripts[name] = line
                        found.append(str(line))
        return found

    def _programs_named(self) -> Iterator[str]:
        for path in sorted(paths_named_in("\n".join(self._texts)) - self._scripts.keys()):
            if path.endswith((".py", ".js", ".cjs", ".mjs")) and (blob := self._read(path)):
                yield blob.data.decode(errors="replace")

    def _read(self, path: str) -> Blob | None:
        place = self._places.get(path)
        if not place or place.is_symlink() or place.stat().st_size > _LARGEST_SCRIPT:
            return None
        return Blob.read(place)


commands_of = lru_cache(maxsize=64)(Commands)


def paths_named_in(text: str) -> set[str]:
    return {posixpath.normpath(word) for word in re.findall(r"[\w./-]+", text)}


def _programs_in(line: str) -> list[str]:
    """Return the first word of each command in a shell line, except for files of the workspace."""
    lexer = shlex.shlex(line.replace("\\\n", "").replace("\n", "\n;"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        commands = [list(words) for between, words in groupby(lexer, _SEPARATORS.__contains__) if not between]
    except ValueError:
        return []
    firsts = (next((word for word in words if "=" not in word and word not in _WRAPPERS), "") for words in commands)
    return [word for word in firsts if _INSTALLED.fullmatch(word)]
