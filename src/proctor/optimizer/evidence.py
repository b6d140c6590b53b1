"""What the reflecting model may read of a train trial. Nothing else reaches it.

A grader's output and a test's message quote tests and references in too many forms to clean, so they are left out.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from proctor.analysis.causes import CAUSES, cause_of
from proctor.core.records import Grade, TrialRecord
from proctor.core.task import Task
from proctor.core.text import clip, some
from proctor.core.transcript import Transcript
from proctor.optimizer.study import Study
from proctor.reports.numbers import dollars

WITHHELD = "[withheld]"
_SHORTEST_LINE = 12
_LARGEST_FILE = 1 << 20
_PROMPT, _PIECE, _OUTPUT = 3000, 500, 1500
_FIRST_EVENTS, _LAST_EVENTS = 8, 16
_NAMED_CHECKS = 10
_PARAMETERS = re.compile(r"\[.*", re.DOTALL)


class Evidence:
    """Describes trials, without any line of a reference, of a hidden test or of a held-out task's prompt.

    A transcript can hold those: the agent may write the answer, and in tasks from history one task's repository has
    the fixes and tests of all earlier ones.
    """

    def __init__(self, study: Study) -> None:
        self._study = study
        tasks, train = study.plan.tasks.values(), study.splits.train
        lines = {line for task in tasks for line in _hidden_lines(task)}
        prompts = {task.id: _lines("\n".join(step.prompt for step in task.steps)) for task in tasks}
        lines |= set[str]().union(*prompts.values()).difference(*(prompts[task] for task in train))
        self._by_start: dict[str, list[str]] = defaultdict(list)
        for line in sorted(lines, key=len, reverse=True):
            self._by_start[line[:_SHORTEST_LINE]].append(line)

    def describe(self, record: TrialRecord, transcript: Transcript) -> str:
        assert record.task in self._study.splits.train and record.attempt and record.grading
        task, cause = self._study.plan.tasks[record.task], cause_of(record)
        verdicts, steps = (*record.grading.earlier_tries, *record.grading.steps), len(task.steps)
        grades = [grade for verdict in verdicts[:steps] for grade in verdict.all_grades if not grade.passed]
        # Before a further try the agent has read the tests' output, which its words and edits may repeat in any form.
        events = list(_events(Transcript(tuple(call for call in transcript.calls if call.asked.step < steps))))
        tries = f"It made {len(verdicts)} tries. The actions above and the checks below are those of the first."
        if (cut := len(events) - _FIRST_EVENTS - _LAST_EVENTS) > 0:
            events[_FIRST_EVENTS:-_LAST_EVENTS] = [f"[{cut} entries cut]"]
        spend = record.attempt.spend
        lines = [
            "The task:",
            clip("\n\n".join(step.prompt for step in task.steps).strip(), _PROMPT),
            "\nWhat the agent did:",
            *([clip(self._without_hidden(event), _PIECE) for event in events] or ["(not recorded)"]),
            f"\nResult: {record.status}" + (f" ({CAUSES[cause]})" if cause else ""),
            *([tries] if len(verdicts) > steps else []),
            *(f"Failed check: {self._finding(grade, task)}" for grade in grades),
            f"Model calls: {spend.calls}. Cost: {dollars(spend.cost_usd)}.",
        ]
        return "\n".join(lines)

    def _finding(self, grade: Grade, task: Task) -> str:
        # A test's name may end in its parameters, which are its source.
        failed = (check.name for check in grade.checks if check.status == "failed")
        names = dict.fromkeys(failed if grade.is_judge else (_PARAMETERS.sub("", name) for name in failed))
        details = some([*names], _NAMED_CHECKS, "; ")
        if grade.name in self._study.settings.show_output:
            messages = (check.message for check in grade.checks if check.status == "failed")
            details = "\n".join(filter(None, [details, grade.summary, *messages, grade.output]))
        elif grade.grader == "behaviour" and not self._expects_a_reply(task):
            details = grade.summary
        return ": ".join(filter(None, [grade.name or grade.grader, clip(self._without_hidden(details), _OUTPUT)]))

    def _expects_a_reply(self, task: Task) -> bool:
        """Say whether a task has a pattern of its own for the reply, which is then its answer."""
        specs = (spec for step in task.steps for spec in step.graders)
        return any("reply" in spec.settings and spec not in self._study.plan.settings.grade for spec in specs)

    def _without_hidden(self, text: str) -> str:
        kept, position = [], 0
        while position < len(text):
            alike = self._by_start.get(text[position : position + _SHORTEST_LINE], ())
            found = next((line for line in alike if text.startswith(line, position)), "")
            kept.append(WITHHELD if found else text[position])
            position += len(found) or 1
        return "".join(kept)


def _events(transcript: Transcript) -> Iterator[str]:
    """Yield the agent's words, calls and their results. What it was told is left out, as a grader may have said it."""
    uses = defaultdict(list)
    for use in transcript.tool_uses():
        uses[use.turn].append(use)
    for call in transcript.calls:
        if call.reply and call.reply.text.strip():
            yield f"Said: {call.reply.text.strip()}"
        for use in uses[call.asked.call]:
            # As plain text, since a hidden line is not found behind JSON's escapes.
            yield f"Called {use.call.name}: {_plain(use.call.parsed() or use.call.arguments)}"
            if use.result:
                yield f"Got: {use.result.text.strip()}"


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={_plain(item)}" for key, item in value.items())
    return f"[{', '.join(map(_plain, value))}]" if isinstance(value, list) else str(value)


def _hidden_lines(task: Task) -> Iterable[str]:
    """Yield the lines of a task's references and tests that its own starting files lack, or have fewer of."""
    patches = [step.patch for step in task.steps]
    for tree in task.hidden_trees():
        for path in tree.paths():
            text = _read(tree.root / path)
            if tree in patches:
                yield from _lines("\n".join(re.findall(r"^\+(?!\+\+ )(.*)", text, re.MULTILINE)))
            elif text != (before := _read(task.input.root / path) if task.input else ""):
                yield from _lines(text) - _lines(before)


def _read(file: Path) -> str:
    is_source = file.is_file() and file.stat().st_size <= _LARGEST_FILE
    return file.read_text("utf-8", "replace") if is_source else ""


def _lines(text: str) -> Counter[str]:
    """Count the lines that are long enough to reveal hidden content."""
    return Counter(line for line in map(str.strip, text.split("\n")) if len(line) >= _SHORTEST_LINE)
