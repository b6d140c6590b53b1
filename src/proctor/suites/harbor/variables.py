"""The user's variables that a task asks for. Harbor hands over any, and here only the allowed ones are."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from proctor.core.errors import BadInput
from proctor.core.task import HOST_VARIABLE


@dataclass
class HostVariables:
    """Collects what one task asks for, so that one message can name it all."""

    allowed: Collection[str]
    _needed: set[str] = field(default_factory=set)
    _optional: set[str] = field(default_factory=set)

    def ask(self, name: str, *, has_fallback: bool = False) -> None:
        (self._optional if has_fallback else self._needed).add(name)

    def table(self, given: Mapping[str, object]) -> dict[str, str]:
        """Return an `env` table in which each variable that is not allowed has given way to its fallback."""
        variables = {name: str(value) for name, value in given.items()}
        for name, value in variables.items():
            if named := HOST_VARIABLE.fullmatch(value):
                self.ask(named[1], has_fallback=named[2] is not None)
                if named[2] is not None and named[1] not in self.allowed:
                    variables[name] = named[2]
        return variables

    def require(self) -> None:
        """Raise `BadInput` if a variable with no fallback is not set, or not allowed."""
        unset, barred = sorted(self._needed - os.environ.keys()), sorted(self._needed.difference(self.allowed))
        advice = f" {self._advice(barred)}" if barred else ""
        if unset:
            raise BadInput(f"needs the variable {', '.join(unset)}, which is not set. Export it.{advice}")
        if barred:
            raise BadInput(f"asks for your variable {', '.join(barred)}.{advice}")

    def notes(self) -> list[str]:
        """Name the variables that are set, and that the task does not get."""
        if not (names := sorted((self._optional & os.environ.keys()).difference(self.allowed))):
            return []
        return [f"Withheld, so that fallbacks are used: your variable {', '.join(names)}. {self._advice(names)}"]

    def _advice(self, names: Collection[str]) -> str:
        return f"To let tasks have it: --set allow_variables={','.join([*self.allowed, *names])}"
