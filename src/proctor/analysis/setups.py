"""A variant's set-up as text, to show and to compare."""

import json
from typing import Any

from proctor.core.variant import Variant


def settings_of(variant: Variant) -> dict[str, str]:
    """Every setting that has a value, by the name that an experiment gives it."""
    model = variant.model.model_dump(mode="json", exclude={"provider", "name"}) if variant.model else {}
    own = {"name", "agent", "model", "options", "facts", "install", "replay"}
    settings: dict[str, Any] = {
        "agent": variant.agent,
        "model": variant.model and variant.model.ref,
        **model,
        **variant.model_dump(mode="json", exclude=own),
        "tools": ",".join(variant.tools or ()),
        "install": ", ".join(f"{item.target} ({item.source.digest[:12]})" for item in variant.install),
        "replay": variant.replay and f"run {variant.replay.run}, variant {variant.replay.variant}",
        "replay_ignore": variant.replay and list(variant.replay.ignored),
        **variant.options,
        **variant.facts,
    }
    given = {key: value for key, value in settings.items() if value not in (None, "", [], {})}
    return {key: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for key, v in given.items()}
