"""Matching a user's pattern against the commands that an agent ran."""

import re

from proctor.graders.behaviour import programs
from proctor.graders.behaviour.actions import Action

_SPANS_COMMANDS = re.compile(r"\\\||\[\|\]|&&|;|(?<!\?)>")
_ASKS_ONLY = ("--help", "--version", "--collect-only")
_MATCHED_CHARACTERS = 4000


def matches(pattern: str, action: Action) -> bool:
    """Say whether an action is a command that the regular expression describes. Naming a program is not running it."""
    if not action.words or any(flag in action.words and flag not in pattern for flag in _ASKS_ONLY):
        return False
    compiled, commands = re.compile(pattern), [action.words, *programs.unwrapped(action.words)]
    if _SPANS_COMMANDS.search(pattern) and compiled.match(action.script[action.start :][:_MATCHED_CHARACTERS]):
        return True
    for words in commands:
        for program in (words[0], programs.program_of(words)):
            line = " ".join([program, *words[1:]])[:_MATCHED_CHARACTERS]
            if (found := compiled.match(line)) and _is_whole(found):
                return True
    inner = commands[-1]
    if programs.only_speaks(inner):
        return False
    # An argument with spaces is a message or a script.
    words = [word if word.split() == [word] else "''" for word in action.words]
    if not programs.only_names(inner):
        return any(map(_is_whole, compiled.finditer(" ".join(words)[:_MATCHED_CHARACTERS])))
    words = words[len(words) - len(inner) :][:100]
    has_verb = not programs.is_basic(inner)
    starts = (at for at, word in enumerate(words) if word.startswith("-") or (at == 1 and has_verb))
    return any((found := compiled.match(" ".join(words[at:]))) and _is_whole(found) for at in starts)


def _is_whole(found: re.Match[str]) -> bool:
    """Say whether a match neither starts nor ends within a run of letters, as `rm` would in `format`."""
    edges = (found.string[max(at - 1, 0) : at + 1] for at in found.span())
    return not any(len(edge) == 2 and edge.isalpha() for edge in edges)
