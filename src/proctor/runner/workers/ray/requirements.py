"""What a node must have installed to run a variant's trials."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from proctor.agents import programs
from proctor.core.errors import BadInput
from proctor.core.variant import Variant
from proctor.sandboxes import SANDBOXES


class Requirements(NamedTuple):
    """The programs that the driver does not send."""

    source: str
    """The driver's `source_digest`."""
    sandbox: str | None
    clis: frozenset[tuple[str, str, str]]
    """Each agent CLI's name, version and source."""

    @classmethod
    def of(cls, source: str, sandbox: str | None, variants: Iterable[Variant]) -> "Requirements":
        found = (v for v in variants if v.facts.get("source") in ("cache", "PATH"))
        return cls(source, sandbox, frozenset((v.agent, v.facts["version"], v.facts["source"]) for v in found))


@cache
def unmet_reason(required: Requirements) -> str | None:
    """Return what this node lacks, if anything."""
    if source_digest() != required.source:
        return "its Proctor is not the same code as the driver's. Install the same commit on both."
    try:
        sandbox = SANDBOXES.load(required.sandbox or "none")
        for name, version, source in required.clis:
            if source == "cache":
                programs.from_cache(name, version, in_container=sandbox.runs_images)
            elif (found := programs.version_of(programs.on_path(name))) != version:
                return f"its {name} is {found}, and the driver's is {version}. Install the same on both."
    except BadInput as error:
        return str(error)
    return sandbox.unavailable_reason()


def source_digest() -> str:
    """Hash Proctor's source, since two commits can have one version number and grade differently."""
    paths = sorted(Path(str(files("proctor"))).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
