"""One line of what `proctor doctor` finds."""

from typing import Literal, NamedTuple


class Diagnosis(NamedTuple):
    state: Literal["ok", "absent", "changed", "broken"]
    subject: str
    detail: str
