"""The names and labels by which a run of skill evals is planned and reported."""

from typing import Self

from pydantic import JsonValue

from proctor.core.manifest import PlannedTask
from proctor.core.values import Value

FORMAT = "skills"
FACTOR = "skill"
"""The factor whose levels are the five variants below."""
WITH_SKILL, WITHOUT_SKILL, OLD_SKILL = "with_skill", "without_skill", "old_skill"
TRIGGERS, OLD_TRIGGERS = "triggers", "old_triggers"
"""The variants that get the trigger queries, which keeps those queries out of the cases' pass rate and cost."""
CONTROLS = frozenset({WITHOUT_SKILL, OLD_SKILL, OLD_TRIGGERS})
"""The variants that serve only as baselines."""
CASE_TAG, TRIGGER_TAG = "case", "trigger"
TRIGGER_CHECK = "loads the skill only when it should"
LOADED_CHECK = "loaded the skill"
_KEY = "skill_eval"


class SkillEval(Value):
    """What a task is in its skill's evals: a case with assertions, or a trigger query."""

    skill: str
    id: int | str
    name: str = ""
    assertions: tuple[str, ...] = ()
    should_trigger: bool | None = None

    @classmethod
    def of(cls, task: PlannedTask) -> Self | None:
        return cls.model_validate(task.metadata[_KEY]) if _KEY in task.metadata else None

    def as_metadata(self) -> dict[str, JsonValue]:
        return {_KEY: self.model_dump(mode="json", exclude_defaults=True)}
