"""Where each CLI is published, and the version that Proctor's tests run."""

from typing import Literal, NamedTuple

from proctor.core.errors import BadInput
from proctor.core.userfiles import unknown

Runtime = Literal["node", "bun", "python"]


class Release(NamedTuple):
    command: str
    package: str
    pinned: str
    entry: str
    """A glob for the CLI's executable, relative to its install folder."""
    runtime: Runtime | None = None


RELEASES = {
    "claude-code": Release(
        "claude", "@anthropic-ai/claude-code", "2.1.358", "node_modules/@anthropic-ai/claude-code-*/claude"
    ),
    "codex": Release("codex", "@openai/codex", "0.177.3", "node_modules/@openai/codex-*/vendor/*/*/codex"),
    "gemini-cli": Release("gemini", "@google/gemini-cli", "0.72.0", "node_modules/.bin/gemini", "node"),
    "pi": Release("pi", "@earendil-works/pi-coding-agent", "1.10.0", "node_modules/.bin/pi", "node"),
    "oh-my-pi": Release("omp", "@oh-my-pi/pi-coding-agent", "18.2.3", "node_modules/.bin/omp", "bun"),
    "opencode": Release("opencode", "opencode-ai", "1.19.5", "node_modules/opencode-*-*/bin/opencode"),
    "mini-swe-agent": Release(
        "mini", "mini-swe-agent", "2.4.6", "runtime/lib/python3*/site-packages/bin/mini", "python"
    ),
}


def release_of(name: str) -> Release:
    if name not in RELEASES:
        raise BadInput(unknown("agent CLI", name, RELEASES))
    return RELEASES[name]
