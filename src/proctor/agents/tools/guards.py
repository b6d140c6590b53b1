"""The checks that `write_guards` turns on, against a model that sends a fragment in place of a file."""

import ast
import json
from typing import Annotated

from pydantic import Field

from proctor.agents.tools.base import ToolError
from proctor.core.threads import without_warnings

Force = Annotated[bool, Field(description="Go ahead with a change that was refused as unsafe.")]
_LEAST_SHARE = 0.7
_ADVICE = "If that is meant, send the call again with force=true."


def check_shrink(path: str, before: str, after: str) -> None:
    if len(after) < _LEAST_SHARE * len(before):
        raise ToolError(f"{path} would shrink from {len(before)} to {len(after)} characters. {_ADVICE}")


def check_syntax(path: str, text: str) -> None:
    text = text.removeprefix("\ufeff")
    try:
        if path.endswith(".py"):
            with without_warnings():
                ast.parse(text, path)
        elif path.endswith(".json"):
            json.loads(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ToolError(f"{path} would not parse: {error}. {_ADVICE}") from None
