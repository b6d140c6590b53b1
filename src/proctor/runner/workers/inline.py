"""Running attempts on this process's event loop."""

from proctor.core.journal import Journal
from proctor.planning.plan import Plan
from proctor.sandboxes import SANDBOXES
from proctor.trial.run import Outcome, run_attempt
from proctor.trial.spec import Services, TrialSpec


class InlineWorkers:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.resources = services.resources
        self._cleaned: set[str] = set()

    async def prepare(self, plan: Plan) -> None:
        # Only once, since the run's own sandboxes would later be taken for orphans.
        if (sandbox := plan.manifest.sandbox) and sandbox not in self._cleaned:
            await SANDBOXES.load(sandbox).remove_orphans(plan.manifest.id)
            self._cleaned.add(sandbox)

    async def execute(self, spec: TrialSpec, journal: Journal) -> Outcome:
        return await run_attempt(spec, journal, self._services)
