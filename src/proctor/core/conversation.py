"""The protocol-neutral conversation, into which each wire protocol is read and from which it is written."""

import json
import weakref
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field, JsonValue

from proctor.core.text import storable
from proctor.core.values import Numerous, Value

T = TypeVar("T")

_Label = Annotated[str, AfterValidator(storable)]
"""An id, name or signature from a server, whose JSON may hold half of a surrogate pair."""


class Unknown(Value):
    """The fields of a message or a part that Proctor does not know. They are sent back only in their own protocol."""

    protocol: str
    fields: str
    """A JSON object, kept as text so that a message can be hashed."""


class _Carrier(Value):
    unknown: Unknown | None = Field(default=None, exclude_if=lambda unknown: unknown is None, repr=False)

    def unknown_in(self, protocol: str) -> dict[str, Any]:
        return json.loads(self.unknown.fields) if self.unknown and self.unknown.protocol == protocol else {}


class Text(_Carrier):
    type: Literal["text"] = "text"
    text: str


class Image(Value):
    type: Literal["image"] = "image"
    url: str
    """A `data:` URL, or an address that the provider fetches."""


class Reasoning(_Carrier):
    type: Literal["reasoning"] = "reasoning"
    text: str
    origin: str = ""
    """The protocol or field that the reasoning came in. Its signature is valid only there."""
    signature: _Label | None = None
    summary: bool = False
    """Whether the text is the provider's summary of the reasoning, and not what the model wrote."""


class ToolCall(_Carrier):
    type: Literal["tool_call"] = "tool_call"
    id: _Label
    name: str
    arguments: str
    """The arguments as the model wrote them: usually a JSON object, but not always a valid one."""
    freeform: bool = False
    """Whether the tool takes plain text. `parsed` then gives that text as `input`."""

    @property
    def gist(self) -> tuple[str, str]:
        """The name and normalised arguments, which stay the same when a client changes the call's id or spacing."""
        parsed = self.parsed()
        return self.name, self.arguments if parsed is None else json.dumps(parsed, sort_keys=True)

    def parsed(self) -> dict[str, Any] | None:
        """Return the arguments as an object, or None if they are not a JSON object."""
        if self.freeform:
            return {"input": self.arguments}
        try:
            arguments = json.loads(self.arguments.strip() or "{}", strict=False)
        except (ValueError, RecursionError):
            return None
        return arguments if isinstance(arguments, dict) else None


class ToolResult(Value):
    type: Literal["tool_result"] = "tool_result"
    call_id: _Label
    content: tuple[Annotated[Text | Image, Field(discriminator="type")], ...]
    is_error: bool = False

    @property
    def text(self) -> str:
        return "\n".join([part.text for part in self.content if part.type == "text"])


Part = Annotated[Text | Image | Reasoning | ToolCall | ToolResult, Field(discriminator="type")]
Role = Literal["system", "user", "assistant", "tool"]


class Message(_Carrier):
    """One message of a conversation. It is hashable, so that a journal can store each message once."""

    role: Role
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, role: Role, text: str) -> "Message":
        return cls(role=role, parts=(Text(text=text),))

    def with_parts(self, parts: Iterable[Part]) -> "Message":
        return Message(role=self.role, parts=tuple(parts), unknown=self.unknown)

    @property
    def text(self) -> str:
        return "\n".join([part.text for part in self.parts if part.type == "text"])

    @property
    def raw_reasoning(self) -> str:
        """The reasoning as the model wrote it. Summaries are left out."""
        return "\n".join(p.text for p in self.parts if isinstance(p, Reasoning) and p.text and not p.summary)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if part.type == "tool_call"]

    @property
    def tool_results(self) -> list[ToolResult]:
        return [part for part in self.parts if part.type == "tool_result"]


def once_per_message(work: Callable[[Message], T]) -> Callable[[Message], T]:
    """Cache a function's result for as long as its message exists, since each request repeats the earlier ones.

    The key is the message's identity, as hashing a message takes longer than most such functions. Callers share the
    result, so they must not change it.
    """
    known: dict[int, tuple[T, weakref.ref[Message]]] = {}

    def recall(message: Message) -> T:
        if (entry := known.get(key := id(message))) is None:
            entry = known[key] = work(message), weakref.ref(message, lambda _: known.pop(key, None))
        return entry[0]

    return recall


class ToolSpec(Value):
    name: str
    description: str = ""
    parameters: dict[str, JsonValue] = {}
    freeform: bool = False
    """Whether the tool takes plain text. `parameters` then wraps that text, for protocols with only JSON tools."""


class Usage(Numerous):
    """Token counts that do not overlap: `input` leaves out cached tokens."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def total(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.output

    @staticmethod
    def sum_of(usages: Iterable["Usage"]) -> "Usage":
        fresh = read = written = output = 0
        for usage in usages:
            fresh += usage.input
            read += usage.cache_read
            written += usage.cache_write
            output += usage.output
        return Usage(input=fresh, cache_read=read, cache_write=written, output=output)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage.sum_of((self, other))


class HourCacheUsage(Usage):
    """One call's usage, of which some was cached for an hour at a higher price. It is stored as its four counts."""

    hour_cache_write: int = Field(exclude=True)
    """The part of `cache_write` that was cached for an hour."""


class Wire(Value):
    """A request as its client sent it, for a provider that speaks the same protocol."""

    protocol: str
    body: dict[str, Any]
    headers: dict[str, str] = {}
    """The request headers that change what the provider does, such as `anthropic-beta`."""
    hints: tuple[str, ...] = ()
    """The names of the optional fields that a translation to another protocol drops."""
    untranslatable: tuple[str, ...] = ()
    """The names of the features that make a translation to another protocol impossible."""


class Sampling(Value):
    """The sampling settings of a client's request. The variant's model settings take precedence."""

    temperature: float | None = None
    top_p: float | None = None
    max_output_tokens: int | None = None
    stop: tuple[str, ...] = ()
    tool_choice: Literal["required", "none"] | None = None
    forced_tool: str | None = None
    one_call: bool = False
    """Whether parallel tool calls are forbidden."""
    json_schema: dict[str, JsonValue] | None = None
    """The reply must be JSON of this shape. An empty schema allows any object."""


class Request(Value):
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    stream: bool = False
    sampling: Sampling = Sampling()
    wire: Wire | None = None


Finish = Literal["stop", "tool_calls", "length", "refusal"]
Trouble = Literal["outage", "overflow", "rejected", "malformed_call", "credentials", "no_credit", "unknown_model"]
"""Why a provider gave no reply."""


class Tokens(Value):
    """The token ids and log-probabilities that the server returned, for training. Each is None if it was not sent."""

    prompt_ids: tuple[int, ...] | None = None
    ids: tuple[int, ...] | None = None
    logprobs: tuple[float, ...] | None = None


class Reply(Value):
    message: Message
    finish: Finish = "stop"
    usage: Usage | None = None
    """None when the provider did not say."""
    served_by: _Label | None = None
    """The model that the provider says has answered."""
    tokens: Tokens | None = None
    billed_usd: float | None = None
    """What the provider says that the call has cost."""
    service_tier: _Label | None = None
    """The tier that the provider says has served the call, in the provider's own word, such as `flex`."""
