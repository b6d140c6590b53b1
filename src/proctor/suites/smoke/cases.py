"""Reading and validating the cases of a smoke manifest."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from proctor.core.errors import BadInput
from proctor.core.userfiles import read_json, unknown, validate
from proctor.core.values import Value


def _as_whole(value: object) -> object:
    """Turn a whole float into an int, since some tools write 3 as 3.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Source = Annotated[str, Field(pattern=r"^[^/\\\x00]+\.prose\.md$")]
_CaseName = Annotated[str, Field(pattern=r"^[^/\\]*[^/\\\s][^/\\]*$")]
_Count = Annotated[int, Field(gt=0, lt=10**9, strict=True), BeforeValidator(_as_whole)]


class _CaseEntry(Value):
    """An object in a manifest. The format allows extra keys, so only those that look like typos are refused."""

    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _has_no_typos(cls, given: Any) -> Any:
        known = [name.lower() for name in cls.model_fields]
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields and difflib.get_close_matches(key.lower(), known, cutoff=0.75):
                raise ValueError(unknown("key", key, cls.model_fields))
        return given


class SmokeCase(_CaseEntry):
    id: str = Field(pattern=r"^[a-z0-9][a-z0-9-]*$")
    tier: Literal["required", "advisory"]
    command: Literal["run", "test"]
    source: _Source
    workspaceSources: tuple[_Source, ...] = ()
    inputs: dict[str, str] = {}
    expectedArtifacts: tuple[_CaseName, ...] = ("root.prose.md", "vm.log.md")
    expectedOutputs: tuple[_CaseName, ...] = ()
    outputRoot: Literal["bindings", "world-model"] | None = None
    timeoutSeconds: _Count = 360
    maxTurns: _Count = 10

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.source, *self.workspaceSources)))


class _Manifest(_CaseEntry):
    version: Annotated[_Count, Field(le=1)]
    cases: tuple[SmokeCase, ...]


def read_cases(path: Path) -> tuple[SmokeCase, ...]:
    given = read_json(path)
    if not isinstance(given, dict):
        raise BadInput(f'{path}: must hold one JSON object, with "version": 1 and a list of "cases".')
    if not (cases := validate(_Manifest, given, path).cases):
        raise BadInput(f"{path}: has no cases. Add one.")
    return cases
