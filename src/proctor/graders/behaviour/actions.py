"""Turning any agent's tool calls into one ordered list of actions: commands run, files read and files written."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from proctor.graders.behaviour import programs
from proctor.graders.behaviour.calls import Invocation
from proctor.graders.behaviour.programs import Effect
from proctor.graders.behaviour.shell import SimpleCommand, simple_commands

_PATH_ARGUMENTS = ("path", "file_path", "filePath", "absolute_path", "paths", "include")
_FOLDER_ARGUMENTS = ("workdir", "cwd", "dir_path", "directory")
_KEEPS_FOLDER = frozenset({"Bash"})
"""The shell tools in which a `cd` holds for the next call."""
_IDLE_TOOL = re.compile(r"(?i).*(todo|todos|todowrite|skill|plan|search|fetch|output)|wait|view_image")
_READING_TOOL = re.compile(r"(?i)(.*_)?(read|view|open|cat)(_\w*files?|file)?")
_TEST_SUMMARY = re.compile(r"\b\d+ (passed|failed|passing|failing)\b|^Ran \d+ tests?|^(FAIL|ok)\b|no tests ran", re.M)
_SHELL_PREFIX = r"^(Error: |Output: )?(\S*sh: )?(line \d+: |\d+: )?"
_MAX_NESTING = 5
_OUTPUT_CHARACTERS = 20_000


@dataclass(frozen=True)
class Action:
    """One simple shell command, or one call of a tool other than a shell."""

    call: Invocation
    effect: Effect
    """The files that it reads and writes.

    Paths are relative to the workspace, or absolute outside it. Variables and wildcards are not expanded.
    """
    happened: bool | None
    """Whether it ran, or None if the record cannot tell, as for a command after `||`."""
    words: Sequence[str] = ()
    script: str = ""
    """The shell script that it is part of."""
    start: int = 0
    """Where it begins in `script`."""
    text: str = ""
    """Its arguments and its input as one text, which is searched for file names."""
    pipeline: int = -1
    """A number that the commands of one pipeline share."""
    is_hidden: bool = False
    """Whether it may have run a command that the record does not show."""

    @property
    def label(self) -> str:
        return " ".join(" ".join(self.words).split())[:100] or self.call.name


@dataclass
class ActionReader:
    """Turns tool calls into actions, and follows the working directory through them."""

    workspace: str
    """The workspace's absolute path, as the agent saw it."""
    _kept_folder: str = ""
    _pipelines: Iterator[int] = field(default_factory=count)

    def actions(self, call: Invocation) -> list[Action]:
        kind = call.tool.kind if call.tool else None
        if call.refused:
            return []
        if kind == "shell" and call.command is not None:
            folder = self._resolved(self._kept_folder, next(iter(call.texts(*_FOLDER_ARGUMENTS)), "."))
            return list(self._of_script(call, call.command, folder, 0))
        effect = self._placed(_effect_of_tool(call), "")
        has_failed = call.failed and kind in ("read", "edit", "write")
        has_failed |= call.failed and bool(effect.reads)
        happened = None if call.output is None else not has_failed
        is_hidden = kind == "shell" or (kind is None and call.command is not None)
        return [Action(call, effect, happened, text=str(call.arguments), is_hidden=is_hidden)]

    def _of_script(self, call: Invocation, script: str, folder: str, depth: int) -> Iterator[Action]:
        commands, pipeline = simple_commands(script), -1
        folders: dict[tuple[int, ...], str] = {(): folder}
        outcome = _Outcome(call, commands)
        for at, command in enumerate(commands):
            here = next(folders[s] for n in range(99, -1, -1) if (s := command.subshells[:n]) in folders)
            pipeline = pipeline if command.joint == "|" else next(self._pipelines)
            words, happened = _innermost(command), outcome.of(at)
            stdin = command.stdin or (_piped(commands[at - 1]) if command.joint == "|" and at else "")
            inner = programs.inner_script(words, stdin) if depth < _MAX_NESTING else None
            if inner is not None:
                for action in self._of_script(call, inner, here, depth + 1):
                    yield replace(action, happened=action.happened and happened if happened is not False else False)
                pipeline = next(self._pipelines) - 1
            effect = Effect() if inner is not None else _effect_of_command(command, words, stdin)
            effect = replace(effect, writes=(*effect.writes, *command.outputs))
            effect = replace(effect, reads=tuple(path for path in effect.reads if not outcome.is_missing(path)))
            shown = command.words if inner is None else words[:1]
            text = "\n".join([*command.words, stdin]) if inner is None else ""
            yield Action(call, self._placed(effect, here), happened, shown, script, command.start, text, pipeline)
            if programs.program_of(words) in ("cd", "pushd") and happened and not outcome.complained(words):
                folders[command.subshells] = self._resolved(here, words[-1] if words[1:] else "~")
        if call.name in _KEEPS_FOLDER and not depth and not folders[()].startswith(("/", "~", "$")):
            self._kept_folder = folders[()]

    def _placed(self, effect: Effect, folder: str) -> Effect:
        reads, writes = (tuple(self._resolved(folder, p) for p in paths) for paths in (effect.reads, effect.writes))
        is_vague = any("$" in path for path in writes)
        return replace(effect, reads=reads, writes=writes, may_write=effect.may_write or is_vague)

    def _resolved(self, folder: str, path: str) -> str:
        if "://" in path:
            return path
        path = re.sub(r"\A\$(PWD\b|\{PWD\})", ".", re.sub(r"\A\$(HOME\b|\{HOME\})", "~", path))
        whole = posixpath.normpath(path if path.startswith(("~", "$")) else posixpath.join(folder, path))
        if whole.startswith(".."):
            whole = posixpath.normpath(posixpath.join(self.workspace, whole))
        return "." if whole == self.workspace else whole.removeprefix(f"{self.workspace}/")


class _Outcome:
    """Tells from a script's output and exit status which of its commands ran."""

    def __init__(self, call: Invocation, commands: Sequence[SimpleCommand]) -> None:
        output = call.output or ""
        half = _OUTPUT_CHARACTERS // 2
        self._output = output if len(output) <= _OUTPUT_CHARACTERS else f"{output[:half]}\n{output[-half:]}"
        self._commands = commands
        self._succeeded = call.output is not None and not call.failed
        self._is_doubtful = call.may_not_have_started
        self._last_list = max((at for at, c in enumerate(commands) if c.joint in (";", "||")), default=0)
        self._reached: list[bool | None] = []
        for at in range(len(commands)):
            self._reached.append(self._was_reached(at))

    def of(self, at: int) -> bool | None:
        program = re.escape(programs.program_of(_innermost(self._commands[at])))
        missing = rf"\b{program}: (command )?not found|No module named '?{program}'?$|command not found: {program}$"
        return False if program and re.search(missing, self._output, re.MULTILINE) else self._reached[at]

    def complained(self, words: Sequence[str]) -> bool:
        program = re.escape(programs.program_of(words))
        return bool(program and re.search(rf"{_SHELL_PREFIX}{program}: (?!warning)", self._output, re.MULTILINE))

    def is_missing(self, path: str) -> bool:
        return path in self._output and bool(re.search(rf"{re.escape(path)}\W[^\n]{{0,20}}No such file", self._output))

    def _was_reached(self, at: int) -> bool | None:
        command = self._commands[at]
        if not at or command.joint == ";":
            return self._shows(command) if command.in_branch or self._is_doubtful else True
        reached, before = self._reached[at - 1], _innermost(self._commands[at - 1])
        if command.joint == "|":
            return reached
        program = programs.program_of(before)
        broke = program == "false" or self.complained(before) or (reached and self.of(at - 1) is False)
        is_safe = programs.is_basic(before) and program not in ("test", "[", "[[", "grep", "rg", "diff", "cmp", "which")
        if command.joint == "||":
            return True if broke or reached is False else False if is_safe and reached else self._shows(command)
        if self._commands[at - 1].joint == "||" and not reached:
            return self._shows(command) if reached is None else True
        if broke or reached is False:
            return False
        # The exit status of a script is that of its last list.
        is_proven = self._succeeded and at > self._last_list and not command.in_branch
        return True if is_proven or (is_safe and reached) else self._shows(command)

    def _shows(self, command: SimpleCommand) -> bool | None:
        """Return True if the output holds the summary of the tests that a command runs, and otherwise None."""
        words = _innermost(command)
        is_test = not programs.only_names(words) and any("test" in word for word in words[:3])
        return True if is_test and _TEST_SUMMARY.search(self._output) else None


def _innermost(command: SimpleCommand) -> Sequence[str]:
    return [(), *programs.unwrapped(command.words)][-1]


def _piped(command: SimpleCommand) -> str:
    return command.stdin or ("\n".join(command.words[1:]) if programs.only_speaks(command.words) else "")


def _effect_of_command(command: SimpleCommand, words: Sequence[str], stdin: str) -> Effect:
    # The files that `xargs` and `find` pass on are unknown, like those in a variable.
    is_fed = any(programs.program_of(outer) in ("xargs", "find") for outer in [*programs.unwrapped(command.words)][:-1])
    effect = programs.effect_of([*words, "$_"] if is_fed else words, stdin)
    return replace(effect, reads=(*effect.reads, *command.inputs))


def _effect_of_tool(call: Invocation) -> Effect:
    kind, paths = call.tool.kind if call.tool else "other", tuple(call.texts(*_PATH_ARGUMENTS))
    if kind in ("edit", "write"):
        edits = call.arguments.get("edits")
        inner = (edit.get("path") for edit in (edits if isinstance(edits, list) else ()) if isinstance(edit, dict))
        patched = programs.patched_paths("\n".join(call.texts("patch", "input")))
        writes = (*paths, *patched, *(path for path in inner if isinstance(path, str)))
        return Effect(writes=writes, may_write=not writes)
    if kind == "read" or (kind == "other" and paths and _READING_TOOL.fullmatch(call.name)):
        # Some tools take a range of lines after the path.
        return Effect(reads=tuple(re.sub(r":(raw|L?\d[\dL,+-]*)\Z", "", path) for path in paths))
    is_polling = call.name == "write_stdin" and not call.arguments.get("chars")
    return Effect(may_write=not (kind == "search" or is_polling or _IDLE_TOOL.fullmatch(call.name)))
