"""A refactor as an instruction and its edits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proctor.generate.refactors.project import Module
from proctor.generate.text import TextEdit


class Refactor(NamedTuple):
    paragraphs: Sequence[str]
    edits: Mapping[Module, Sequence[TextEdit]]
    """The edits of each file that the agent gets."""
    created: Mapping[str, bytes] = {}
