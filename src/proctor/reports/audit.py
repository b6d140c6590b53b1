"""What `proctor check` shows."""

from collections import defaultdict
from collections.abc import Iterator

from proctor.core.audit import Audit
from proctor.core.text import count, some
from proctor.reports.blocks import Block, Heading, Paragraph, Table

_NAMED_TASKS = 10


def audit_blocks(audit: Audit) -> Iterator[Block]:
    partly = sum(bool(task.unchecked) for task in audit.tasks)
    yield Heading(f"Check of {audit.suite}" + (" (incomplete)" if partly else ""), level=1)
    if rows := [(task.task, problem.kind, problem.detail) for task in audit.tasks for problem in task.problems]:
        yield Table(("Task", "Problem", "Detail"), rows, labels=3)
    if unchecked := [task.task for task in audit.tasks if not task.checkable]:
        yield Paragraph(f"With no reference answer, and so not checkable: {', '.join(unchecked)}", warning=True)
    noted = defaultdict(list)
    for task in audit.tasks:
        for note in task.notes:
            noted[note].append(task.task)
    yield from (Paragraph(f"{note} ({some(tasks, _NAMED_TASKS)})", warning=True) for note, tasks in noted.items())
    broken = sum(bool(task.problems) for task in audit.tasks)
    summary = f"{count(len(audit.tasks), 'task')}: {broken} with problems, {len(unchecked)} without a reference."
    if partly:
        summary = (
            f"The check is incomplete: {partly} of {count(len(audit.tasks), 'task')} could not be checked in full. "
            f"The checks that ran found problems in {broken or 'none'}; {len(unchecked)} without a reference."
        )
    yield Paragraph(summary, warning=bool(partly))
