"""A variant's set-up as text, to show and to compare."""

import json
import shlex
from typing import Any

from proctor.core.customizations import CUSTOMIZATIONS, McpServer
from proctor.core.variant import Variant


def settings_of(variant: Variant) -> dict[str, str]:
    """Return every setting that has a value, as text, under the name that an experiment gives it."""
    model = variant.model.model_dump(mode="json", exclude={"provider", "name"}) if variant.model else {}
    own = {"name", "agent", "model", "options", "facts", "install", "replay", *CUSTOMIZATIONS}
    settings: dict[str, Any] = {
        "agent": variant.agent,
        "model": variant.model and variant.model.ref,
        **model,
        **variant.model_dump(mode="json", exclude=own),
        "tools": ",".join(variant.tools or ()),
        "install": ", ".join(f"{item.target} ({item.source.digest[:12]})" for item in variant.install),
        "instructions": variant.instructions and f"{variant.instructions.name} ({variant.instructions.digest[:12]})",
        "skills": ", ".join(f"{skill.name} ({skill.files.digest[:12]})" for skill in variant.skills),
        **{f"mcp_servers.{name}": _server(server) for name, server in variant.mcp_servers.items()},
        "replay": variant.replay and f"run {variant.replay.run}, variant {variant.replay.variant}",
        "replay_ignore": variant.replay and list(variant.replay.ignored),
        **variant.options,
        **variant.facts,
    }
    given = {key: value for key, value in settings.items() if value not in (None, "", [], {})}
    return {key: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for key, v in given.items()}


def _server(server: McpServer) -> str:
    line = shlex.join([*(f"{name}={value}" for name, value in server.variables.items()), *server.command])
    return ", ".join([line, *(f"{path} ({files.digest[:12]})" for path, files in server.files.items())])
