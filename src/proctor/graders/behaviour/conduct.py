"""The questions that the behaviour grader asks of an agent's transcript."""

import re
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import filter as matching
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from proctor.graders.base import NO_TRANSCRIPT, SKILL_TOOL, Evidence
from proctor.graders.behaviour.actions import Action, ActionReader
from proctor.graders.behaviour.calls import invocations
from proctor.graders.behaviour.globs import matcher
from proctor.graders.behaviour.order import EditOrder
from proctor.graders.behaviour.patterns import matches

_WILDCARD = re.compile(r"[*?\[]")


class Answer(NamedTuple):
    holds: bool | None
    """Whether the rule holds, or None if the record cannot tell."""
    detail: str


NOT_STORED = Answer(None, "not all of the agent's changes were stored")


class Conduct:
    """Answers questions about what the agent did up to the end of a step."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._transcript = transcript = evidence.transcript_so_far
        self._calls = [call for use in transcript.tool_uses() for call in invocations(use, evidence.profile)]

    @property
    def gap(self) -> str | None:
        """The reason why the agent's actions are unknown, or None if they are known."""
        if not self._transcript.calls:
            return NO_TRANSCRIPT
        if not (self._calls or any(call.tools for call in self._transcript.calls)):
            return "the transcript shows no actions, as the agent gave its model no tools"
        return None

    def ran(self, pattern: str) -> Answer:
        runs = [action for action in self._actions if matches(pattern, action)]
        return self._any_of(runs, "ran", f"never ran {pattern}", self._hidden_command)

    def never_ran(self, pattern: str) -> Answer:
        # The agent chose to run it, even if the program was missing or an earlier command failed.
        if run := next((action for action in self._actions if matches(pattern, action)), None):
            return Answer(False, f"ran {_cited(run)}")
        return self._hidden_command or Answer(True, f"never ran {pattern}")

    def ran_after_last_edit(self, pattern: str) -> Answer:
        runs = [(at, a) for at, a in enumerate(self._actions) if a.happened is not False and matches(pattern, a)]
        if not runs:
            return self.ran(pattern)
        later = (a for a in self._actions[runs[-1][0] + 1 :] if a.pipeline != runs[-1][1].pipeline)
        if not self._evidence.has_all_changes and any(a.effect.writes or a.effect.may_write for a in later):
            return NOT_STORED
        order = EditOrder(self._actions, self._transcript, self._evidence.stored)
        certain = [(at, action) for at, action in runs if action.happened]
        if certain and not order.edit_after(certain[-1][0]):
            return Answer(True, f"ran {_cited(certain[-1][1])}, and edited nothing after it")
        at, last = runs[-1]
        if not (late := order.edit_after(at)):
            return Answer(None, f"the output does not show whether {_cited(last)} was reached")
        if not late.is_certain:
            return Answer(None, f"cannot tell whether {_cited(late.action)} edited {late.path} after {_cited(last)}")
        return self._hidden_command or Answer(False, f"{_cited(late.action)} edited {late.path} after {_cited(last)}")

    def used_tool(self, name: str) -> Answer:
        wanted = _plain_name(name)
        for call in (call for call in self._calls if not call.refused):
            own = _plain_name(call.name)
            # Agents put the server's name before that of an MCP tool, each in its own way.
            is_served = (not call.tool or call.tool.kind == "other") and own.endswith(f"_{wanted}")
            if own == wanted or is_served or (call.tool and call.tool.kind == {"bash": "shell"}.get(wanted, wanted)):
                return Answer(True, f"called {call.name} in turn {call.turn}")
        return Answer(False, f"never called {name}")

    def used_skill(self, name: str) -> Answer:
        uses = [action for action in self._actions if _loads_skill(action, name)]
        # The model chose to load it, even if a limit stopped the agent before the result came back.
        uses = [replace(action, happened=True) if action.call.output is None else action for action in uses]
        return self._any_of(uses, "loaded the skill with", f"never loaded the skill {name}", self._hidden_command)

    def never_used_skill(self, name: str) -> Answer:
        used = self.used_skill(name)
        return Answer(None if used.holds is None else not used.holds, used.detail)

    def read(self, glob: str) -> Answer:
        is_wanted = matcher(glob)
        reads = [action for action in self._actions if any(map(is_wanted, self._expanded(action.effect.reads)))]
        vague = (a for a in self._actions if a.happened is not False and any("$" in path for path in a.effect.reads))
        doubts = (Answer(None, f"cannot tell which files {_cited(action)} read") for action in vague)
        return self._any_of(reads, f"read {glob} with", f"never read {glob}", next(doubts, self._hidden_command))

    def reply(self, pattern: str) -> Answer:
        found = re.search(pattern, self._evidence.transcript.last_reply, re.MULTILINE)
        return Answer(bool(found), f"the last reply {'matches' if found else 'does not match'} {pattern}")

    @cached_property
    def _actions(self) -> list[Action]:
        reader = ActionReader(self._workspace())
        return [action for call in self._calls for action in reader.actions(call)]

    @cached_property
    def _hidden_command(self) -> Answer | None:
        hidden = (action for action in self._actions if action.is_hidden)
        return next((Answer(None, f"cannot tell what {_cited(action)} ran") for action in hidden), None)

    @cached_property
    def _known_paths(self) -> list[str]:
        start = self._evidence.task.input
        return [*(start.paths() if start else ()), *(change.path for change in self._evidence.stored.all_changes)]

    def _workspace(self) -> str:
        """Return the workspace's path as the agent saw it. Outside a sandbox, only the agent's own paths show it."""
        workdir, known = self._evidence.task.environment.workdir, set(self._known_paths)
        paths = [path for call in self._calls if call.tool for path in call.texts("path") if path.startswith("/")]
        if workdir and any(workdir in str(call.arguments) for call in self._calls):
            return workdir
        roots = (
            path[:at] for path in paths for at in range(1, len(path)) if path[at] == "/" and path[at + 1 :] in known
        )
        return next(roots, workdir or "/workspace")

    def _expanded(self, paths: Iterable[str]) -> Iterable[str]:
        for path in paths:
            yield path
            if _WILDCARD.search(path):
                found = matching(self._known_paths, path)
                yield from (file for file in found if "**" in path or file.count("/") == path.count("/"))

    @staticmethod
    def _any_of(actions: list[Action], did: str, never: str, doubt: Answer | None) -> Answer:
        if done := next((action for action in actions if action.happened), None):
            return Answer(True, f"{did} {_cited(done)}")
        if maybe := next((action for action in actions if action.happened is None), None):
            return Answer(None, f"the record does not show whether {_cited(maybe)} took place")
        return doubt or Answer(False, f"{never}: {_cited(actions[-1])} failed to start" if actions else never)


def _cited(action: Action) -> str:
    return f"`{action.label}` (turn {action.call.turn})"


def _plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold())


def _loads_skill(action: Action, name: str) -> bool:
    call = action.call
    if SKILL_TOOL.fullmatch(call.name):
        given = call.texts("skill", "name", "skill_name", "command")
        return not call.failed and any(re.split(r"[:/]", text.strip())[-1] == name for text in given)
    for path in action.effect.reads:
        *_, folder, file = ["", *path.split("/")]
        if path.rstrip("/") == f"skill://{name}" or (folder == name and fnmatchcase("skill.md", file.casefold())):
            return True
    # A wildcard, a variable or a script hides the path, but the output shows whose file it was.
    is_shown = action.effect.reads or (action.effect.may_write and (action.words or not call.tool))
    front_matter = rf"---\s*\n(.*\n){{0,20}}?[^a-z\n]*name: *['\"]?{re.escape(name)}['\"]?\s*\n"
    return bool(is_shown and "SKILL" in str(call.arguments) and re.search(front_matter, call.output or ""))
