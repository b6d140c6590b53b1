"""The host's environment variables that a task asks for. Harbor passes on any, and Proctor only the allowed ones."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from proctor.core.errors import BadInput
from proctor.core.task import HOST_VARIABLE


@dataclass
class HostVariables:
    """Collects the variables that one task asks for, so that one message can name them all."""

    allowed: Collection[str]
    _needed: set[str] = field(default_factory=set)
    _optional: set[str] = field(default_factory=set)

    def ask(self, name: str, *, has_fallback: bool = False) -> None:
        (self._optional if has_fallback else self._needed).add(name)

    def table(self, given: Mapping[str, object]) -> dict[str, str]:
        """Return an `env` table, with each variable that is not allowed replaced by its default value."""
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
        """Return a note on the optional variables that are set on the host, but are withheld from the task."""
        if not (names := sorted((self._optional & os.environ.keys()).difference(self.allowed))):
            return []
        return [f"The task gets its default value in place of your variable {', '.join(names)}. {self._advice(names)}"]

    def _advice(self, names: Collection[str]) -> str:
        return f"To let tasks have it: --set allow_variables={','.join([*self.allowed, *names])}"
