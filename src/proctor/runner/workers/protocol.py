"""What the scheduler asks of the workers that run attempts."""

from typing import Protocol

from proctor.core.journal import Journal
from proctor.planning.plan import Plan
from proctor.trial.run import Outcome
from proctor.trial.spec import TrialSpec


class Workers(Protocol):
    """Runs attempts. The scheduler, the records and the run's budget stay in the process that calls it."""

    async def prepare(self, plan: Plan) -> None:
        """Get ready for a plan's trials. A session calls this for each of its plans, so repeats must be cheap."""

    async def execute(self, spec: TrialSpec, journal: Journal) -> Outcome:
        """Call `run_attempt`. A worker that is lost gives an outcome with an error."""
