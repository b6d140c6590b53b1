"""Serving a takeover to an agent that another runner starts."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from proctor.api.loop import finish
from proctor.core.errors import BadInput
from proctor.core.records import TrialRecord
from proctor.core.userfiles import validate
from proctor.planning.proxy import ProxySettings
from proctor.planning.settings import make_request, storable_flags
from proctor.reports.takeover import proxy_summary
from proctor.runner.proxy import serve_proxy


def serve_takeover(
    experiment: Path | str | None = None,
    *,
    say: Callable[[str], None] = print,
    warn: Callable[[str], None] = print,
    **settings: Any,
) -> TrialRecord:
    """Serve one agent until Ctrl-C. Settings have the names of the flags of `proctor serve-takeover`."""
    given = storable_flags(settings)
    own = validate(ProxySettings, {key: given.pop(key) for key in ProxySettings.model_fields if key in given}, "")
    request = make_request(Path(experiment) if experiment else None, given)
    if experiment and not request.experiment_file:
        raise BadInput(f"{experiment}: is not an experiment file. Name a .toml file, or give the settings as flags.")
    record, folder = finish(lambda: serve_proxy(request, own, say, warn), ends_at_interrupt=True)
    say(proxy_summary(record, folder))
    return record
