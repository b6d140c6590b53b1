"""Making a tool from a function: its signature is the schema, and its docstring the description."""

import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, create_model

from proctor.core.conversation import ToolSpec
from proctor.core.errors import ProctorError
from proctor.core.profile import EditStyle, ToolKind, ToolProfile

ToolFunction = Callable[..., Awaitable[str] | str]


class ToolError(ProctorError):
    """A mistake in a tool call. The model is shown the message, and the call's writes are discarded."""


class Arguments(BaseModel):
    """A tool's arguments, or an object within them. A misspelt one is an error, never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


@dataclass(frozen=True)
class Tool:
    name: str
    function: ToolFunction
    profile: ToolProfile
    runs_commands: bool

    @cached_property
    def arguments(self) -> type[Arguments]:
        hints = get_type_hints(self.function, include_extras=True)
        _context, *parameters = inspect.signature(self.function).parameters.values()
        fields: dict[str, Any] = {
            p.name: (hints.get(p.name, str), ... if p.default is p.empty else p.default) for p in parameters
        }
        return create_model(self.name, __base__=Arguments, **fields)

    @cached_property
    def spec(self) -> ToolSpec:
        schema = self.arguments.model_json_schema()
        parameters = _plain(schema, schema.pop("$defs", {}))
        return ToolSpec(name=self.name, description=inspect.getdoc(self.function) or "", parameters=parameters)

    def validate(self, given: object) -> Arguments:
        return self.arguments.model_validate(_decoded(given, self.spec.parameters))

    def spec_without(self, argument: str) -> ToolSpec:
        parameters: dict[str, Any] = dict(self.spec.parameters)
        parameters["properties"] = {name: p for name, p in parameters["properties"].items() if name != argument}
        return self.spec.model_copy(update={"parameters": parameters})


def tool(
    kind: ToolKind, *, style: EditStyle | None = None, name: str | None = None, runs_commands: bool = False
) -> Callable[[ToolFunction], Tool]:
    """Declare `async def name(context: ToolContext, ...) -> str` as a tool.

    `style` names the built-in form that its arguments follow, so that a simulated model can call it.
    """

    def declare(function: ToolFunction) -> Tool:
        profile = ToolProfile(kind=kind, style=style)
        return Tool(name or function.__name__, function, profile, runs_commands or kind == "shell")

    return declare


def _decoded(value: object, schema: dict[str, Any]) -> object:
    """Decode each list or object that came as JSON text, as some models and some servers' parsers send them."""
    if isinstance(value, str) and schema.get("type") in ("array", "object"):
        with suppress(ValueError, RecursionError):
            value = json.loads(value, strict=False)
    if isinstance(value, list):
        return [_decoded(item, schema.get("items", {})) for item in value] if "items" in schema else value
    if isinstance(value, dict) and (properties := schema.get("properties")):
        return {name: _decoded(inner, properties.get(name, {})) for name, inner in value.items()}
    return value


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Return a schema without references, titles or nullable unions, which cost tokens and some servers refuse."""
    plain = {key: value for key, value in schema.items() if key != "title" and value is not None}
    options = [option for option in plain.pop("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1:
        return _plain(options[0] | plain, definitions)
    if reference := plain.pop("$ref", None):
        return _plain(definitions[reference.rpartition("/")[2]] | plain, definitions)
    if options:
        plain["anyOf"] = [_plain(option, definitions) for option in options]
    if "items" in plain:
        plain["items"] = _plain(plain["items"], definitions)
    if "properties" in plain:
        plain["properties"] = {name: _plain(inner, definitions) for name, inner in plain["properties"].items()}
    return plain
