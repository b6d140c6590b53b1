"""The signs that a student is in trouble. They read only what the student can see: its history and its workspace."""

import random
import shlex
from collections.abc import Iterator, Mapping

from pydantic import JsonValue

from proctor.core.conversation import Message, ToolCall
from proctor.core.profile import Profile
from proctor.core.takeover import Trigger
from proctor.core.variant import TriggerRules
from proctor.takeover.history import Action, Arrival, History, ToolDecision
from proctor.takeover.probe import WorkspaceState
from proctor.takeover.testruns import is_failed_run
from proctor.takeover.view import digest, text_digest

TriggerEvidence = dict[str, JsonValue]


class Triggers:
    """Evaluates all triggers for one attempt. Both the live router and the forecast from a stored run use it."""

    def __init__(
        self, rules: TriggerRules, limit: int | None, profile: Profile, identity: Mapping[str, object]
    ) -> None:
        self.history = History(profile)
        self._rules, self._limit = rules, limit
        self._symptoms = Symptoms(rules, profile)
        self._first_of_step: dict[int, int] = {}
        turns = rules.takeover_turn
        self._turn = random.Random(digest(dict(identity))).randint(*turns) if turns else None

    def is_over_limit(self, tokens: int | None) -> bool:
        return bool(self._limit and tokens and tokens > self._limit)

    def on_request(
        self, arrival: Arrival, step: int, state: WorkspaceState | None, tokens: int | None
    ) -> list[Trigger]:
        """Return the triggers that a new request sets off, in order of precedence."""
        rules, index, limit = self._rules, arrival.index, self._limit
        self._first_of_step.setdefault(step, index)
        triggers = self._symptoms.detect(arrival, state)
        near = limit and limit * rules.near_limit_share <= (tokens or 0) <= limit
        if near and index > 1 and "near_limit" in rules.triggers:
            triggers.append(Trigger(kind="near_limit", evidence={"prefix_tokens": tokens, "prefix_limit": limit}))
        if index == self._turn:
            drawn: TriggerEvidence = {"request_index": index, "drawn_from": [*(rules.takeover_turn or ())]}
            triggers.append(Trigger(kind="turn", natural=False, evidence=drawn))
        return triggers

    def on_reply(self, arrival: Arrival, step: int, state: WorkspaceState | None, reply: Message) -> Trigger | None:
        """Note the student's reply, and return the trigger that fires if it finishes with nothing changed."""
        self.history.replied(arrival, reply)
        finishes = not reply.tool_calls and self.history.is_main(arrival)
        if not (finishes and state and "no_change" in self._rules.triggers):
            return None
        if not self._symptoms.is_unchanged(state, since=self._first_of_step[step]):
            return None
        evidence: TriggerEvidence = {
            "request_index": arrival.index,
            "reply_prefix": reply.text.strip()[:240],
            "workspace_state_sha256": state.sha256,
        }
        return Trigger(kind="no_change", evidence=evidence)


class Symptoms:
    """Finds loops, wrong steps and stalls. It is told of each new request once, in order."""

    def __init__(self, rules: TriggerRules, profile: Profile) -> None:
        self._rules = rules
        self._profile = profile
        self._states: dict[int, str | None] = {}
        """The workspace's hash at each request."""
        self._wrong_steps = 0
        self._quiet: list[ToolDecision] = []
        """The decisions since the workspace last changed."""

    def detect(self, arrival: Arrival, state: WorkspaceState | None) -> list[Trigger]:
        """Return the loop, wrong_step and stall triggers that a new request sets off, in order of precedence."""
        self._states[arrival.index] = state.sha256 if state else None
        still = self.is_unchanged(state, arrival.index - 1)
        before = len(self._quiet)
        self._quiet = [*self._quiet, *arrival.decisions] if still else []
        if state is None or self._states.get(1) is None:
            return []
        wrong = [evidence for d in arrival.decisions if (evidence := next(self._wrong_steps_in(d, state), None))]
        self._wrong_steps += len(wrong)
        found = {
            "loop": next((evidence for d in arrival.decisions for evidence in self._loops(d, state)), None),
            "wrong_step": wrong[0] if wrong and self._wrong_steps >= self._rules.wrong_steps else None,
            "stall": self._stall(before, state),
        }
        return [
            Trigger(kind=kind, evidence=seen) for kind, seen in found.items() if seen and kind in self._rules.triggers
        ]

    def is_unchanged(self, state: WorkspaceState | None, since: int) -> bool:
        return state is not None and state.sha256 == self._states.get(since)

    def _loops(self, decision: ToolDecision, state: WorkspaceState) -> Iterator[TriggerEvidence]:
        since = decision.seen
        while self.is_unchanged(state, since - 1):
            since -= 1
        earlier = [
            (other, action)
            for other in decision.thread.decisions[: decision.thread.decisions.index(decision)]
            if other.seen >= since or (self._rules.loop_spans_undone_edits and self.is_unchanged(state, other.seen))
            for action in other.actions
        ]
        for action in decision.actions:
            twins = [(d, a) for d, a in earlier if (a.key, a.observation) == (action.key, action.observation)]
            if len({other for other, _ in twins}) >= self._rules.loop_repeats:
                yield {
                    "first": {"request_index": twins[0][0].asked, "call_id": twins[0][1].call.id},
                    "second": {"request_index": decision.asked, "call_id": action.call.id},
                    "tool": action.call.name,
                    "call_sha256": action.key,
                    "observation_sha256": text_digest(action.result.text),
                    "observation_chars": len(action.result.text),
                    "workspace_state_sha256": state.sha256,
                }

    def _wrong_steps_in(self, decision: ToolDecision, state: WorkspaceState) -> Iterator[TriggerEvidence]:
        base = self._states[1]
        modified = (self._states.get(decision.asked) or base) != base
        for action in decision.actions:
            tool, text = self._profile.tool(action.call.name), action.result.text
            where: TriggerEvidence = {"request_index": decision.asked, "call_id": action.call.id}
            if (tool.kind == "read" or tool.changes_files) and self._profile.failed(action.result):
                error: TriggerEvidence = {"tool": action.call.name, "observation_prefix": text.strip()[:240]}
                yield {"reason": "tool_contract_error", **where, **error}
            modified |= tool.changes_files and state.sha256 != base
            if modified and self._fails_tests(action) and not (self._rules.spare_new_tests and state.only_tests):
                yield {
                    "reason": "visible_test_failure_after_modification",
                    **where,
                    "command": command_of(action.call, self._profile)[:400],
                    "observation_tail": text[-400:],
                    "workspace_state_sha256": state.sha256,
                }

    def _fails_tests(self, action: Action) -> bool:
        command = command_of(action.call, self._profile)
        return is_failed_run(command, action.result.text, call_failed=self._profile.failed(action.result))

    def _stall(self, before: int, state: WorkspaceState) -> TriggerEvidence | None:
        """Return the evidence of a stall, once for each full window, so that it is not logged at every request."""
        window = self._rules.stall_window
        if len(self._quiet) // window <= before // window:
            return None
        first = self._quiet[-window].asked
        return {"decisions": window, "first_request_index": first, "workspace_state_sha256": state.sha256}


def command_of(call: ToolCall, profile: Profile) -> str:
    """Return the shell command of a tool call, or an empty string if it runs none."""
    tool = profile.tool(call.name)
    command = (call.parsed() or {}).get(tool.argument("command")) if tool.kind == "shell" else None
    return shlex.join(map(str, command)) if isinstance(command, list) else command if isinstance(command, str) else ""
