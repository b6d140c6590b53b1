"""The neutral conversation that every wire protocol is read into and written from."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue

from proctor.core.values import Value


class Text(Value):
    type: Literal["text"] = "text"
    text: str


class Image(Value):
    type: Literal["image"] = "image"
    url: str
    """A `data:` URL, or an address that the provider fetches."""


class Reasoning(Value):
    type: Literal["reasoning"] = "reasoning"
    text: str
    origin: str = ""
    """The protocol or field that it came in. Only that one can take its signature back."""
    signature: str | None = None


class ToolCall(Value):
    type: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    arguments: str
    """As the model wrote them: usually a JSON object, but not always a valid one."""

    def parsed(self) -> dict[str, Any] | None:
        try:
            arguments = json.loads(self.arguments.strip() or "{}", strict=False)
        except (ValueError, RecursionError):
            return None
        return arguments if isinstance(arguments, dict) else None


class ToolResult(Value):
    type: Literal["tool_result"] = "tool_result"
    call_id: str
    content: tuple[Annotated[Text | Image, Field(discriminator="type")], ...]
    is_error: bool = False

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if isinstance(part, Text))


Part = Annotated[Text | Image | Reasoning | ToolCall | ToolResult, Field(discriminator="type")]
Role = Literal["system", "user", "assistant", "tool"]


class Message(Value):
    """Hashable, so that a transcript stores each message once."""

    role: Role
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, role: Role, text: str) -> "Message":
        return cls(role=role, parts=(Text(text=text),))

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def tool_results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]


class ToolSpec(Value):
    name: str
    description: str = ""
    parameters: dict[str, JsonValue] = {}


class Usage(Value):
    """Token counts that do not overlap: `input` leaves out cached tokens."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def total(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input=self.input + other.input,
            cache_read=self.cache_read + other.cache_read,
            cache_write=self.cache_write + other.cache_write,
            output=self.output + other.output,
        )


class Wire(Value):
    """A request as its client sent it, for a provider that speaks the same protocol."""

    protocol: str
    body: dict[str, Any]


class Request(Value):
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    stream: bool = False
    wire: Wire | None = None


Finish = Literal["stop", "tool_calls", "length", "refusal"]


class Reply(Value):
    message: Message
    finish: Finish = "stop"
    usage: Usage | None = None
    """None when the provider did not say."""
    served_by: str | None = None
    """The model that the provider says has answered."""
