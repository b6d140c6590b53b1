"""Removing from a judge's evidence whatever shows that the agent had a skill.

Every variant's work goes through the same steps. They leave no marker, since a marker would reveal the variant too.
"""

import re
from collections.abc import Iterator, Sequence

from proctor.core.conversation import ToolCall
from proctor.core.profile import Profile
from proctor.graders.base import SKILL_TOOL

_PLAIN_WORDS = "the usual practice"
_SKILL_WORDS = re.compile(r"\bskills?\b|\b(references|assets)/|技能|スキル|스킬", re.IGNORECASE | re.ASCII)
_AGENT_FOLDER = r"\.(?:agents?|claude|codex|gemini|omp|pi|config)(?:/(?:agent|opencode))?/skills"
_RUNS_PROGRAM = r"\S*\.(?:py|sh|[cm]?js|ts|rb|pl)\b|(?:scripts|bin)/"
_VIEWERS = re.compile(r"(?:\A|[;&|(\n\"']\s*)(?:cat|sed|head|tail|less|nl|ls|find|grep|rg|wc|tree)\b[^;&|\n]*\Z")


def needs_sight(assertion: str, skill: str) -> bool:
    """Say whether an assertion is about the skill itself, so that the judge must see the unedited transcript."""
    # A name of one word, such as `pdf`, mostly means the thing and not the skill.
    return bool(_SKILL_WORDS.search(assertion)) or (not skill.isalnum() and skill.lower() in assertion.lower())


class Blindfold:
    """Hides one skill from the judge. `given` holds the texts that every variant had, whose words need no hiding."""

    def __init__(self, skill: str, given: Sequence[str], profile: Profile) -> None:
        name = re.escape(skill)
        self._profile = profile
        # The start is bounded, so that a long word without spaces takes no quadratic time.
        self._folder = re.compile(
            rf"(?:(?<![^\s\"'`=(])[^\s\"'`=(]{{0,200}}?)?(?:{_AGENT_FOLDER}(?:/{name}(?![\w-]))?|skill://{name})/?"
        )
        marked = rf"[`*\"'$/]{{0,3}}{name}[`*\"']{{0,3}}"
        phrases = [rf"{marked} (?:skill|技能)(?: file)?", rf"(?:skill|技能):? {marked}"]
        if not any(_SKILL_WORDS.search(text) for text in given):
            phrases += [
                r"(?:the|this|my|your|a|that) (?:loaded |relevant |available |provided )?skill",
                r"`?SKILL\.md`?",
            ]
        self._phrase = re.compile(
            rf"(?<![A-Za-z_-])(?:(?:the|this|my|your) )?(?:{'|'.join(phrases)})(?![A-Za-z_-])", re.I
        )
        self._line = re.compile(rf"{_AGENT_FOLDER}|skill://|(?<![\w-]){name}/SKILL\.md")

    def hides(self, call: ToolCall) -> bool:
        """Say whether a call loads or looks at a skill. One that runs a skill's script is work, and stays."""
        if SKILL_TOOL.fullmatch(call.name):
            return True
        kind = self._profile.tool(call.name).kind
        places = list(self._folder.finditer(call.arguments))
        if not places or kind in ("edit", "write"):
            return False
        return kind != "shell" or not any(_runs(call.arguments, place) for place in places)

    def hides_file(self, path: str) -> bool:
        return bool(self._line.search(path))

    def words(self, text: str) -> str:
        """Return the agent's text without its mentions of the skill or of the skill's folder."""
        return self._phrase.sub(_PLAIN_WORDS, self._folder.sub("", text))

    def output(self, text: str) -> str:
        """Return a tool's output, without the lines that list a skill's files."""
        return "\n".join(self._lines(text))

    def _lines(self, text: str) -> Iterator[str]:
        return (line for line in text.split("\n") if not self._line.search(line))


def _runs(command: str, place: re.Match[str]) -> bool:
    before, after = command[: place.start()][-300:], command[place.end() :]
    if re.search(r"\bcd +[\\\"']*\Z", before):
        return bool(re.search(r"\b(?:python3?|node|bash|sh|uv|npx?) |\./", after))
    return bool(re.match(_RUNS_PROGRAM, after)) and not _VIEWERS.search(before)
