"""Members of `Task` and `Step` that have moved, and that programs written for version 0.1 still use.

Nothing in Proctor uses them. They are found by name, as they now live in packages above this one.
"""

from pkgutil import resolve_name
from typing import Any

from pydantic import model_validator

from proctor.core.values import Strict

_VERIFICATION_KEYS = ("verifier", "artifacts", "min_rewards")


class ReleasedStep(Strict):
    @model_validator(mode="before")
    @classmethod
    def _move_to_extension(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.keys().isdisjoint(_VERIFICATION_KEYS):
            return given
        kept = {key: value for key, value in given.items() if key not in _VERIFICATION_KEYS}
        if moved := {key: given[key] for key in _VERIFICATION_KEYS if given.get(key)}:
            kept["extension"] = resolve_name("proctor.suites.harbor.extension:Verification")(**moved)
        return kept

    @property
    def verifier(self) -> Any:
        return getattr(vars(self)["extension"], "verifier", None)

    @property
    def artifacts(self) -> Any:
        return getattr(vars(self)["extension"], "artifacts", ())

    @property
    def min_rewards(self) -> Any:
        return getattr(vars(self)["extension"], "min_rewards", {})

    @property
    def shares_container(self) -> bool:
        return getattr(vars(self)["extension"], "shares_container", False)


class ReleasedTask(Strict):
    @model_validator(mode="before")
    @classmethod
    def _move_to_extension(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "scoring" not in given:
            return given
        kept = dict(given)
        if scoring := kept.pop("scoring"):
            kept["extension"] = resolve_name("proctor.scored.task:Scoring").model_validate(scoring)
        return kept

    @property
    def scoring(self) -> Any:
        return vars(self)["extension"]

    def content_hash(self) -> str:
        return str(resolve_name("proctor.store.hashes:content_hash")(self))

    def given_hash(self) -> str:
        return str(resolve_name("proctor.store.hashes:given_hash")(self))
