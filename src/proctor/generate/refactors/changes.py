"""A refactor as an instruction and its edits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proctor.generate.refactors.project import Module
from proctor.generate.text import Edit


class Refactor(NamedTuple):
    paragraphs: Sequence[str]
    edits: Mapping[Module, Sequence[Edit]]
    """For each file that the agent gets."""
    created: Mapping[str, bytes] = {}
