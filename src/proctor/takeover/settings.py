"""The settings of a takeover as users write them, and their checks."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from proctor.core.errors import BadInput
from proctor.core.values import Settings
from proctor.core.variant import Model, ModelSettings, Takeover, TakeoverKind, TakeoverRules, TriggerRules
from proctor.gateway import prices

TEACHER_PREFIX = "teacher_"
_DEFAULT_LIMIT = 15_000
_LIMITED_AGENTS = ("builtin", "command")
"""The agents that have a prefix limit by default. The others' first request alone would exceed it."""


def _folder_or_hub_id(text: str, info: ValidationInfo) -> str:
    base: Path = (info.context or {}).get("base") or Path.cwd()
    path = (base / Path(text).expanduser()).resolve()
    if path.is_dir():
        return str(path)
    if path.exists() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text):
        raise ValueError(f"{text!r} is neither the folder that holds tokenizer.json nor a Hub id such as owner/name.")
    return text


def _any_case(value: object) -> object:
    return {"p1": "P1", "p2": "P2", "p3": "P3"}.get(value, value) if isinstance(value, str) else value


TokenizerSource = Annotated[str, BeforeValidator(str), AfterValidator(_folder_or_hub_id)]


class TakeoverChoice(Settings):
    teacher: str | None = None
    """The model that takes over from the student, as `provider/name`."""
    takeover: Annotated[TakeoverKind | Literal["off"] | None, BeforeValidator(_any_case)] = None
    """`P1` is the teacher alone, `P2` a handoff, and `P3` the student alone. With a teacher the default is `P2`."""
    tokenizer: TokenizerSource | None = None
    """The student's tokenizer: a folder, or an id on the Hugging Face Hub."""
    prefix_limit: int | None = Field(default=None, ge=0)
    """The most tokens that the student may be sent; 0 is no limit. `builtin` and `command` default to 15,000."""

    @property
    def kind(self) -> TakeoverKind | None:
        return None if self.takeover == "off" else self.takeover or ("P2" if self.teacher else None)


KEYS = frozenset(
    {
        *TakeoverChoice.model_fields,
        *TakeoverRules.model_fields,
        *(TEACHER_PREFIX + k for k in ModelSettings.model_fields),
    }
)


def takeover_of(
    choice: TakeoverChoice, rules: TakeoverRules, agent: str, student: Model, teacher: Model | None
) -> Takeover:
    kind = choice.kind
    assert kind
    if kind != "P3" and teacher is None:
        raise BadInput(f"takeover {kind} needs a teacher. Add --teacher provider/name.")
    if rules.force_takeover_at and kind != "P2":
        raise BadInput(f"force_takeover_at needs takeover P2, as {kind} never hands off. Remove one of them.")
    teacher = None if kind == "P3" else teacher
    for model, cap in ((None if kind == "P1" else student, rules.max_student_cost), (teacher, rules.max_teacher_cost)):
        if model and cap and not prices.is_priced(model):
            raise BadInput(
                f"{model.ref} has no known price, so its cost cap cannot be enforced. "
                "Set its `price`, or `teacher_price` for the teacher."
            )
    limit = None if kind == "P1" else _limit(choice, agent)
    # P1 judges no request, so it needs no limit.
    check_triggers(rules, has_limit=kind == "P1" or bool(limit))
    return Takeover(
        kind=kind,
        teacher=teacher,
        tokenizer=choice.tokenizer,
        tokenizer_files=_hashes(choice.tokenizer) if choice.tokenizer else {},
        prefix_limit=limit,
        rules=rules,
    )


def check_triggers(rules: TriggerRules, *, has_limit: bool) -> None:
    if "turn" in rules.triggers and not rules.takeover_turn:
        raise BadInput(
            "the turn trigger needs to know at which request to hand off. "
            "Set takeover_turn to a number, or a range such as [2, 10]."
        )
    if "near_limit" in rules.triggers and not has_limit:
        raise BadInput("the near_limit trigger needs a prefix limit. Add --prefix-limit N and --tokenizer DIR|HUB_ID.")


def _limit(choice: TakeoverChoice, agent: str) -> int | None:
    limit = _DEFAULT_LIMIT if choice.prefix_limit is None and agent in _LIMITED_AGENTS else choice.prefix_limit
    if limit and not choice.tokenizer:
        raise BadInput(
            f"the prefix limit of {limit:,} tokens needs the student's tokenizer. "
            "Add --tokenizer DIR|HUB_ID, or turn the limit off with --prefix-limit 0."
        )
    return limit or None


def _hashes(source: str) -> dict[str, str]:
    # Jinja is slow to import, and a run without a tokenizer does without it.
    from proctor.takeover.tokenizer import Tokenizer

    return Tokenizer(source).hashes
