"""Splitting a shell script into its simple commands, in the order in which they run.

`shlex` cannot tell a quoted operator from a real one, and knows no here-document. Nothing is expanded here.
"""

import re
from dataclasses import dataclass, field

_MAX_NESTING = 20
_BLANK = re.compile(r"(?:[ \t\r]|\\\n)+|#[^\n]*")
_REDIRECT = re.compile(r"\d*(<<<|<<-?|&>>?|>>|>\||>&|<&|<>|[<>](?!\())")
_OPERATOR = re.compile(r"&&|\|\||\|&?|;;?&?|[&\n()]")
_ARITHMETIC = re.compile(r"\$?\(\([^()]*(?:\([^()]*\)[^()]*)*\)\)")
_PLAIN = re.compile(r"[^\s'\"\\$`<>|&;()]+|\$\{[^{}]*\}|\$(?![('])")
_IN_QUOTES = re.compile(r"[^\"\\$`]+|\$(?!\()")
_SINGLE_QUOTED = re.compile(r"'([^']*)'?|\$'((?:[^'\\]|\\.)*)'?", re.DOTALL)
_BACKTICKS = re.compile(r"`([^`]*)`?")
_NO_ARGUMENTS = re.compile(r"\( *\)")
_KEYWORDS = frozenset({"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}", "esac"})


@dataclass
class SimpleCommand:
    """A program with its arguments and redirections."""

    words: list[str] = field(default_factory=list)
    joint: str = ";"
    """What joins it to the command before: `;`, `&&`, `||` or `|`."""
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    stdin: str = ""
    """The text of its here-document."""
    start: int = 0
    """Where it begins in the script."""
    subshells: tuple[int, ...] = ()
    """Where each subshell around it begins. A `cd` holds only within its own."""
    in_branch: bool = False
    """Whether it is in a branch of an `if` or a `case`, or in a function's body."""


def simple_commands(script: str) -> list[SimpleCommand]:
    reader = _Reader(script)
    reader.read_list(())
    return reader.commands


class _Reader:
    def __init__(self, text: str) -> None:
        self.commands: list[SimpleCommand] = []
        self._text = text
        self._at = 0
        self._documents: list[tuple[SimpleCommand, str]] = []
        self._blocks: list[str] = []

    def read_list(self, subshells: tuple[int, ...], joint: str = ";") -> None:
        """Read commands up to the end of the text, or of the subshell."""
        command = SimpleCommand(joint=joint, subshells=subshells)
        while self._at < len(self._text):
            if self._take(_BLANK):
                continue
            if not (command.words or command.inputs or command.outputs):
                command.start = self._at
            if self._take(_ARITHMETIC):
                command.words.append("$_")
            elif command.words and self._take(_NO_ARGUMENTS):
                if not command.words[-1].endswith("="):
                    self._blocks.append("function")
                command = SimpleCommand(subshells=subshells)
            elif "[[" not in command.words[:1] and (redirect := self._take(_REDIRECT)):
                self._redirect(command, redirect[1])
            elif self._text.startswith(("<(", ">("), self._at) or not (operator := self._take(_OPERATOR)):
                self._add_word(command)
            elif operator[0] == "(" and len(subshells) < _MAX_NESTING:
                self.read_list((*subshells, self._at), command.joint)
                command.joint = ";"
            elif operator[0] == ")" and "case" in self._blocks[-1:]:
                command = SimpleCommand(subshells=subshells)
            elif operator[0] == ")" and subshells:
                break
            else:
                command = self._next(command, operator[0])
        self._finish(command)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._at):
            self._at = match.end()
        return match

    def _next(self, command: SimpleCommand, operator: str) -> SimpleCommand:
        is_whole = self._finish(command)
        if operator == "\n":
            self._read_documents()
        # A line may end after `&&` or `|`.
        other = ";" if is_whole or operator != "\n" else command.joint
        joint = operator.removesuffix("&") if operator in ("|", "|&") else operator
        return SimpleCommand(joint=joint if joint in ("&&", "||", "|") else other, subshells=command.subshells)

    def _finish(self, command: SimpleCommand) -> bool:
        is_whole = bool(command.words or command.outputs or command.inputs)
        if is_whole:
            command.in_branch = any(block != "{" for block in self._blocks)
            self.commands.append(command)
        return is_whole

    def _add_word(self, command: SimpleCommand) -> None:
        start, word = self._at, self._word(command)
        is_first = not command.words and self._text[start : self._at] == word
        if is_first and word in ("then", "case", "{"):
            self._blocks.append(word)
        elif is_first and word in ("fi", "elif", "esac", "}") and self._blocks:
            self._blocks.pop()
            if word == "}" and self._blocks[-1:] == ["function"]:
                self._blocks.pop()
        if not (is_first and word in _KEYWORDS):
            command.words.append(word)

    def _redirect(self, command: SimpleCommand, operator: str) -> None:
        self._take(_BLANK)
        word = self._word(command)
        if operator == "<<<":
            command.stdin = word
        elif operator.startswith("<<"):
            self._documents.append((command, word))
        elif operator == "<":
            command.inputs.append(word)
        elif not (operator in (">&", "<&") and re.fullmatch(r"\d*-?", word)):
            command.outputs.append(word)

    def _read_documents(self) -> None:
        for command, mark in self._documents:
            end = re.compile(rf"^\t*{re.escape(mark)}\r?$", re.MULTILINE).search(self._text, self._at)
            command.stdin = self._text[self._at : end.start() if end else None]
            self._at = end.end() if end else len(self._text)
        self._documents.clear()

    def _word(self, command: SimpleCommand) -> str:
        """Read one word without its quotes. The commands that it substitutes are listed, and leave `$_` in it."""
        start, pieces, quoted = self._at, list[str](), False
        while self._at < len(self._text):
            pair = self._text[self._at : self._at + 2]
            if plain := self._take(_IN_QUOTES if quoted else _PLAIN):
                pieces.append(plain[0])
            elif pair[0] == '"':
                self._at, quoted = self._at + 1, not quoted
            elif pair[0] == "\\":
                self._at += 2
                pieces.append(pair if quoted and pair[1:] not in '"\\$`\n' else pair[1:].strip("\n"))
            elif not quoted and (text := self._take(_SINGLE_QUOTED)):
                pieces.append(text[1] or (text[2] or "").replace("\\n", "\n"))
            elif self._substitution(command, pair):
                pieces.append("$_")
            else:
                break
        self._at = max(self._at, start + 1)
        return "".join(pieces)

    def _substitution(self, command: SimpleCommand, pair: str) -> bool:
        inner = (*command.subshells, self._at)
        if pair == "$(" and self._take(_ARITHMETIC):
            return True
        if pair in ("$(", "<(", ">(") and len(inner) < _MAX_NESTING:
            self._at += 2
            self.read_list(inner, command.joint)
            return True
        if ticks := self._take(_BACKTICKS):
            reader = _Reader(ticks[1])
            reader.read_list(inner, command.joint)
            self.commands += reader.commands
        return bool(ticks)
