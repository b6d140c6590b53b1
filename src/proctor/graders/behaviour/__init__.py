"""Grading how the agent worked, from the gateway's record and the stored work."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

from pydantic import AfterValidator, Field

from proctor.core.diffs import diff_size
from proctor.core.errors import BadInput
from proctor.core.records import Grade
from proctor.core.task import Step, Task
from proctor.core.text import count, some, storable
from proctor.core.threads import offload
from proctor.core.values import Settings, Texts
from proctor.graders.base import Evidence, Grader, NoVerdict
from proctor.graders.behaviour.conduct import NOT_STORED, Answer, Conduct
from proctor.graders.behaviour.globs import matcher

_OF_ACTIONS: dict[str, Callable[[Conduct, str], Answer]] = {
    "ran": Conduct.ran,
    "never_ran": Conduct.never_ran,
    "ran_after_last_edit": Conduct.ran_after_last_edit,
    "used_tool": Conduct.used_tool,
    "used_skill": Conduct.used_skill,
    "never_used_skill": Conduct.never_used_skill,
    "read": Conduct.read,
}


def _each(check: Callable[[str], object]) -> AfterValidator:
    def validate(texts: tuple[str, ...]) -> tuple[str, ...]:
        for text in texts:
            if not text.strip():
                raise ValueError("must not be blank")
            try:
                check(text)
            except re.error as error:
                raise ValueError(
                    f"{text!r} is not a regular expression ({error}); put \\ before a character that is meant literally"
                ) from None
        return texts

    return AfterValidator(validate)


_Patterns = Annotated[Texts, _each(re.compile)]
_Globs = Annotated[Texts, _each(matcher)]
_Names = Annotated[Texts, _each(str)]


class BehaviourOptions(Settings):
    """The rules of a behaviour grader. Each takes one value or a list, and all must hold."""

    ran: _Patterns = ()
    """Regular expressions. For each, the agent ran such a shell command."""
    never_ran: _Patterns = ()
    """Regular expressions that none of the agent's shell commands may match."""
    ran_after_last_edit: _Patterns = ()
    """Regular expressions. For each, such a command ran, and no file was edited after it."""
    used_tool: _Names = ()
    """Tools that the agent called, by name or by kind: `read`, `search`, `edit`, `write` or `shell`."""
    used_skill: _Names = ()
    """Skills that the agent loaded."""
    never_used_skill: _Names = ()
    """Skills that the agent must not load."""
    read: _Globs = ()
    """Globs. For each, the agent read such a file."""
    changed: _Globs = ()
    """Globs. For each, such a file differs at the end."""
    unchanged: _Globs = ()
    """Globs of the files that must not differ at the end."""
    max_changed_lines: int | None = Field(default=None, ge=0, strict=True)
    """The most lines added plus lines removed."""
    reply: _Patterns = ()
    """Regular expressions that the model's last text must match."""


class BehaviourGrader(Grader):
    Options = BehaviourOptions
    options: BehaviourOptions

    def __init__(self, options: BehaviourOptions) -> None:
        if options == BehaviourOptions():
            raise BadInput(
                f"the behaviour grader checks nothing. Set one of {', '.join(BehaviourOptions.model_fields)}."
            )
        super().__init__(options)

    def reads_transcript(self, task: Task, step: Step) -> bool:
        return any(getattr(self.options, key) for key in (*_OF_ACTIONS, "reply"))

    def describe(self) -> str:
        return f"behaviour: {', '.join(self.options.model_dump(exclude_defaults=True))}"

    async def grade(self, evidence: Evidence) -> Grade:
        answers = await offload(partial(self._answers, evidence))
        failed = [answer for answer in answers if answer.holds is False]
        unknown = [answer for answer in answers if answer.holds is None]
        summary = storable("; ".join(dict.fromkeys(answer.detail for answer in failed or unknown or answers)))
        grade = Grade(grader="behaviour", passed=not (failed or unknown), summary=summary)
        if unknown and not failed:
            raise NoVerdict(summary, grade)
        return grade

    def _answers(self, evidence: Evidence) -> list[Answer]:
        reads = self.reads_transcript(evidence.task, evidence.step)
        return [*(self._of_transcript(evidence) if reads else ()), *self._of_work(evidence)]

    def _of_transcript(self, evidence: Evidence) -> Iterator[Answer]:
        conduct = Conduct(evidence)
        gap = conduct.gap
        for key, ask in _OF_ACTIONS.items():
            yield from (Answer(None, gap) if gap else ask(conduct, value) for value in getattr(self.options, key))
        for pattern in self.options.reply:
            yield Answer(None, gap) if gap and not evidence.transcript_so_far.calls else conduct.reply(pattern)

    def _of_work(self, evidence: Evidence) -> Iterator[Answer]:
        left_out = evidence.stored.left_out
        paths = [*(change.path for change in evidence.changes), *left_out]
        for wanted, globs in ((True, self.options.changed), (False, self.options.unchanged)):
            for glob in globs:
                found = list(filter(matcher(glob), paths))
                if found:
                    yield Answer(wanted, f"changed {some(found)}")
                else:
                    yield Answer(not wanted, f"left {glob} unchanged") if evidence.has_all_changes else NOT_STORED
        if (limit := self.options.max_changed_lines) is not None:
            size = diff_size(evidence.changes)
            if not evidence.has_all_changes:
                yield NOT_STORED
            elif size.added is None or size.removed is None or (left_out and size.added + size.removed <= limit):
                yield Answer(None, "the changes are too large for their lines to be counted")
            else:
                lines = size.added + size.removed
                yield Answer(lines <= limit, f"changed {count(lines, 'line')}, with a limit of {limit:,}")
