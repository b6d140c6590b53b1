"""The two controls of a suite: one agent that must pass every task, and one that must pass none."""

from proctor.agents.base import Agent, Assignment
from proctor.agents.processes import run_logged
from proctor.core.errors import BadInput, Fault
from proctor.core.records import Stop
from proctor.core.task import Task
from proctor.core.threads import offload
from proctor.sandboxes.references import solving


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
        if not task.has_reference:
            missing = (
                "solution/solve.sh" if task.environment.image else "expected/, solution.patch or solution/solve.sh"
            )
            raise BadInput(f"task {task.id!r} has no reference answer for the oracle. Add {missing}, or --exclude it.")

    def describe(self) -> str:
        return "applies the reference answer"

    async def prepare(self, assignment: Assignment) -> None:
        task = assignment.task
        self._changes = await offload(lambda: task.reference(assignment.step), task.size)

    async def work(self, assignment: Assignment) -> Stop:
        if self._changes is not None:
            await assignment.sandbox.workspace.write_many((change.path, change.after) for change in self._changes)
            return Stop()
        step = assignment.task.steps[assignment.step]
        if not step.has_reference:
            return Stop()
        command, stdin = await solving(assignment.sandbox, step)
        stop = await run_logged(assignment, command, stdin)
        if step.patch and stop.reason == "crashed":
            raise Fault(f"solution.patch does not apply: {stop.detail}", retry=False)
        return stop
