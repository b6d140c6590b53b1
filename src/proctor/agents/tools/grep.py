"""The tool that searches files."""

import asyncio
import posixpath
import time
from collections.abc import AsyncIterator
from fnmatch import fnmatchcase
from typing import Annotated

import regex
from pydantic import Field

from proctor.agents.tools.anchors import Anchor
from proctor.agents.tools.base import ToolError, tool
from proctor.agents.tools.context import ToolContext
from proctor.agents.tools.lines import shortened, to_lines
from proctor.core.errors import WorkspaceError
from proctor.core.trees import CACHES

MAX_MATCHES = 200
_SKIPPED_FOLDERS = {".git", "node_modules", *CACHES}
_SHOWN_BEFORE_MATCH = 100
# Compiling cannot be timed out, and takes memory in step with the product of nested repeats.
_MAX_REPEATS = 100_000


@tool("search")
async def grep(
    context: ToolContext,
    pattern: Annotated[str, Field(max_length=2000, description="A regular expression, tried on each line.")],
    path: Annotated[str, Field(description="A file, or a folder to search with all below it.")] = ".",
    glob: Annotated[str | None, Field(description="Search only files like this, such as *.py.")] = None,
    ignore_case: bool = False,
) -> str:
    """Find the lines that match a pattern, with their files and numbers."""
    compiled = await asyncio.to_thread(_compile, pattern, ignore_case)
    rows: list[str] = []
    seconds = context.settings.grep_timeout
    async for file, text in _texts(context, path, glob):
        try:
            found, spent = await asyncio.to_thread(_search, compiled, text, seconds, context.anchors)
        except TimeoutError:
            raise ToolError("the search took too long. Use a simpler pattern, or a narrower path.") from None
        seconds -= spent
        rows += (f"{file}:{row}" for row in found)
        if len(rows) > MAX_MATCHES:
            return "\n".join([*rows[:MAX_MATCHES], "[There are more matches. Narrow the pattern, path or glob.]"])
    return "\n".join(rows) or "[No matches.]"


def _compile(pattern: str, ignore_case: bool) -> regex.Pattern[str]:
    repeats = 1
    for least in regex.findall(r"\{([0-9]+)[,}]", pattern):
        repeats *= max(int(least), 1)
    if repeats > _MAX_REPEATS:
        raise ToolError("the pattern's repeat counts are too large. Use + or * in their place.")
    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        raise ToolError(f"the pattern is not valid: {error}. Put a backslash before a literal ( [ or *.") from None


def _search(pattern: regex.Pattern[str], text: str, seconds: float, anchors: bool) -> tuple[list[str], float]:
    """Return the matching rows and the CPU time spent. Wall time would let a busy machine fail a search."""
    rows, began = list[str](), time.thread_time()
    for number, line in enumerate(to_lines(text), 1):
        if (left := seconds - (time.thread_time() - began)) <= 0:
            raise TimeoutError
        if match := pattern.search(line, timeout=left, concurrent=True):
            skip = max(match.start() - _SHOWN_BEFORE_MATCH, 0) if shortened(line) != line else 0
            label = f"{Anchor.of(number, line)}|" if anchors else f"{number}:"
            rows.append(f"{label} {'[...] ' if skip else ''}{shortened(line[skip:])}")
            if len(rows) > MAX_MATCHES:
                break
    return rows, time.thread_time() - began


async def _texts(context: ToolContext, path: str, glob: str | None) -> AsyncIterator[tuple[str, str]]:
    try:
        await context.list(path)
    except WorkspaceError:
        yield path, await context.read(path)
        return
    async for file in _files_under(context, path):
        if not glob or any(fnmatchcase(f"/{file}", f"*/{form}") for form in (glob, glob.replace("**/", ""))):
            try:
                text = await context.peek(file)
            except WorkspaceError:
                continue
            if text:
                yield file, text


async def _files_under(context: ToolContext, folder: str) -> AsyncIterator[str]:
    for entry in await context.list(folder):
        path = posixpath.normpath(posixpath.join(folder, entry.name))
        if entry.is_folder and entry.name not in _SKIPPED_FOLDERS:
            async for file in _files_under(context, path):
                yield file
        elif not entry.is_folder and not entry.is_link:
            yield path
