"""Serving scores to agents that another runner starts."""

from collections.abc import Callable
from typing import Any

from proctor.api.loop import finish
from proctor.core.userfiles import validate
from proctor.planning.settings import storable_flags


def serve_scores(*, listening: Callable[[str], None] = print, **settings: Any) -> None:
    """Score submissions until Ctrl-C. Settings have the names of the flags of `proctor serve-scores`."""
    from proctor.scored.server import ServerSettings, serve

    checked = validate(ServerSettings, storable_flags(settings), "")
    finish(lambda: serve(checked, listening))
