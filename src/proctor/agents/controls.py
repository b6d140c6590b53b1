"""The two controls of a suite: one agent that must pass every task, and one that must pass none."""

from proctor.agents.base import Agent, Assignment
from proctor.core.errors import BadInput
from proctor.core.records import Stop
from proctor.core.task import Task


class Noop(Agent):
    model_use = "never"

    @property
    def starts_processes(self) -> bool:
        return False

    def describe(self) -> str:
        return "does nothing"

    async def work(self, assignment: Assignment) -> Stop:
        return Stop()


class Oracle(Noop):
    def check(self, task: Task) -> None:
        if any(step.expected is None for step in task.steps):
            raise BadInput(f"task {task.id!r} has no reference answer for the oracle. Add expected/, or --exclude it.")

    def describe(self) -> str:
        return "applies the reference answer"

    async def work(self, assignment: Assignment) -> Stop:
        changes = assignment.task.reference(assignment.step) or ()
        await assignment.sandbox.workspace.lay((change.path, change.after) for change in changes)
        return Stop()
