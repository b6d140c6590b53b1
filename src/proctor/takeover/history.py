"""Tracks the student's decisions across requests, even if the agent resends, forks or compacts its history."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from proctor.core.conversation import Message, Request, ToolCall, ToolResult
from proctor.core.profile import Profile
from proctor.core.transcript import latest_results
from proctor.takeover.testruns import unquoted
from proctor.takeover.view import digest

# What differs between two runs of one command: timings, and what agents add to a tool's output.
_NOISE = re.compile(
    r"\s*<system-reminder>.*?</system-reminder>\s*|^(Chunk ID|Process Group PGID|Original token count): \w+$"
    r'|"chunk_id": ?"\w+"|"(wall_time_seconds|original_token_count)": ?[\d.e+-]+'
    r"| \([\d.]+ m?s\)$|, estimated \d+ s$|\b\d{1,9}\.\d+ ?(s|secs?|seconds)\b|\b\d{1,9}(\.\d+)? ?ms\b",
    re.DOTALL | re.MULTILINE,
)
_SAME_PROMPT = 90
"""The similarity, out of 100, at which two system prompts count as one agent's. Some carry a date or a hash."""


def without_noise(result: str) -> str:
    return _NOISE.sub("", result).strip()


def call_key(call: ToolCall, profile: Profile) -> str:
    try:
        value = call.parsed() if call.freeform else json.loads(call.arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return digest([call.name, {"__unparsed__": call.arguments}])
    if not isinstance(value, dict):
        return digest([call.name, {"__value__": value}])
    tool = profile.tool(call.name)
    if tool.kind == "shell" and tool.argument("command") in value:
        value = {name: value.get(tool.argument(name)) for name in ("command", "workdir")}
    return digest([call.name, value])


class Action(NamedTuple):
    """A tool call that has its result."""

    call: ToolCall
    result: ToolResult
    key: str
    observation: str
    """A digest of the result, less its noise."""


@dataclass(eq=False)
class Thread:
    """One agent's conversation, through all its compactions. A sub-agent has its own."""

    step: int
    tools: frozenset[str]
    system: str
    latest: int
    decisions: list["ToolDecision"] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class ToolDecision:
    thread: Thread
    asked: int
    """The request that it answered."""
    seen: int
    """The first request after its tools ran."""
    actions: tuple[Action, ...]


@dataclass(frozen=True)
class Arrival:
    index: int
    thread: Thread | None
    """The request's conversation. None for a side request, such as one for a title or a summary."""
    is_new: bool = False
    decisions: tuple[ToolDecision, ...] = ()
    """The decisions whose results have arrived since the last request."""


class _Awaited(NamedTuple):
    thread: Thread
    asked: int
    calls: list[ToolCall]

    def made(self, calls: list[ToolCall]) -> bool:
        """Say whether these are the awaited calls. Clients may change their ids, or add default arguments."""
        pairs = zip(self.calls, calls, strict=False)
        return len(calls) == len(self.calls) and all(
            (a.id, a.name) == (b.id, b.name) or a.gist == b.gist for a, b in pairs
        )


class History:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._index = 0
        self._arrivals: dict[tuple[int, int], Arrival] = {}
        self._threads: dict[tuple[int, str], Thread] = {}
        self._awaited: list[_Awaited] = []
        self._taken: set[str] = set()
        self._unjudged: list[ToolDecision] = []
        self._offers_tools = False

    def arrive(self, request: Request, step: int) -> Arrival:
        if self._offers_tools and not request.tools:
            # A request for a summary may be the only one that shows the last results.
            self._take_decision(request, None)
            return Arrival(self._index, None)
        identity = step, hash(request.messages)
        if identity in self._arrivals:
            return self._arrivals[identity]
        if request.tools and not self._offers_tools and not self._taken and not _last_turn(request):
            # All before this were side requests, which could not be known at the time.
            self._index, self._threads, self._awaited = 0, {}, []
        self._offers_tools |= bool(request.tools)
        thread = self._take_decision(request, self._thread_of(request, step))
        assert thread
        self._index = thread.latest = self._index + 1
        decisions, self._unjudged = tuple(replace(d, seen=self._index) for d in self._unjudged), []
        for decision in decisions:
            decision.thread.decisions.append(decision)
        self._arrivals[identity] = Arrival(self._index, thread)
        return Arrival(self._index, thread, True, decisions)

    def replied(self, arrival: Arrival, reply: Message) -> None:
        if arrival.thread:
            self._awaited = [entry for entry in self._awaited if entry.asked != arrival.index]
            self._awaited.append(_Awaited(arrival.thread, arrival.index, reply.tool_calls))

    def is_main(self, arrival: Arrival) -> bool:
        """Say whether the request comes from the main agent with its tools, and not from a sub-agent."""
        thread = arrival.thread
        if thread is None or not thread.tools:
            return False
        return thread is next((other for other in self._threads.values() if other.step == thread.step), None)

    def _thread_of(self, request: Request, step: int) -> Thread:
        opening = step, next((message.text for message in request.messages if message.role == "user"), "")
        if opening not in self._threads:
            system = "\n".join(message.text for message in request.messages if message.role == "system")
            fresh = Thread(step, frozenset(tool.name for tool in request.tools), system, self._index)
            self._threads[opening] = self._compacted_into(fresh) or fresh
        return self._threads[opening]

    def _compacted_into(self, fresh: Thread) -> Thread | None:
        """Return the thread that `fresh` continues after a compaction, if there is one.

        A new opening with the same prompt and tools is a compaction, unless a call may have started a sub-agent.
        """
        from rapidfuzz.fuzz import ratio

        if any(self._profile.tool(call.name).kind == "other" for entry in self._awaited for call in entry.calls):
            return None
        alike = (t for t in self._threads.values() if (t.step, t.tools) == (fresh.step, fresh.tools))
        return next((thread for thread in alike if ratio(thread.system, fresh.system) >= _SAME_PROMPT), None)

    def _take_decision(self, request: Request, thread: Thread | None) -> Thread | None:
        """Note the request's last decision, if it is new. Returns the thread that the request goes on with."""
        turn = _last_turn(request)
        calls = [call for message in turn for call in message.tool_calls]
        if not turn or not (calls or thread):
            return thread
        identity = digest([[call.id, call.gist] for call in calls] or [message.text for message in turn])
        # Some servers use one id in every turn, so a decision that looks old is new if a reply awaits its results.
        matches = [entry for entry in self._awaited if entry.made(calls)]
        own = [entry for entry in matches if entry.thread is thread]
        if awaited := next(reversed(own or (matches if calls else [])), None):
            thread, asked = awaited.thread, awaited.asked
        elif thread and identity not in self._taken and self._index:
            asked = thread.latest
        else:
            return thread
        self._awaited = [entry for entry in self._awaited if entry.thread is not thread or entry.asked > asked]
        self._taken.add(identity)
        self._unjudged.append(ToolDecision(thread, asked, 0, self._actions(calls, latest_results(request.messages))))
        return thread

    def _actions(self, calls: list[ToolCall], results: list[ToolResult]) -> tuple[Action, ...]:
        actions = []
        for call in calls:
            if result := next((result for result in results if result.call_id == call.id), None):
                results.remove(result)
                observation = digest(without_noise(unquoted(result.text)))
                actions.append(Action(call, result, call_key(call, self._profile), observation))
        return tuple(actions)


def _last_turn(request: Request) -> list[Message]:
    """Return the last assistant message and any right before it, since some protocols split a reply."""
    turn: list[Message] = []
    for message in reversed(request.messages):
        if message.role == "assistant":
            turn.insert(0, message)
        elif turn:
            break
    return turn
