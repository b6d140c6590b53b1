"""A scored task's part in a trial: a persistent workspace, scores on the endpoint, and one clock over all attempts."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from aiohttp import web
from pydantic import JsonValue

from proctor.agents.base import Agent, Assignment
from proctor.core.clock import Clock
from proctor.core.errors import Fault
from proctor.core.journal import FACTS, CallAsked, Noted
from proctor.core.records import Stop
from proctor.core.scored import PROBLEM, VARIABLES, series_note, submissions_in
from proctor.core.task import Task
from proctor.core.threads import offload
from proctor.core.trees import Blob
from proctor.core.work import Work
from proctor.gateway.endpoint import Service
from proctor.gateway.errors import Refused
from proctor.gateway.gateway import Gateway
from proctor.sandboxes.base import Mount, Sandbox, SandboxSpec
from proctor.sandboxes.provision import record_network
from proctor.scored import policy, routes
from proctor.scored.evaluator import Evaluator, sandbox_for
from proctor.scored.scorer import Scorer
from proctor.scored.state import KEPT, PersistentState, has_begun
from proctor.scored.task import Scoring
from proctor.trial.hooks import Collected, TrialHooks
from proctor.trial.spec import TrialContext

_BEGUN_BEFORE = (
    "\nYou have worked on this before. Your workspace and your submissions are kept. Check the clock first.\n"
)
_TAKEOVER_AGAIN = (
    "A takeover trial was resumed. A handoff stays in force, but before one the triggers and the numbers of the "
    "student's requests began anew."
)


class ScoredHooks(TrialHooks):
    _scorer: Scorer
    """The attempt's scorer, which is created when the step begins."""

    def __init__(self, context: TrialContext, agent: Agent, clock: Clock) -> None:
        super().__init__(context, agent, clock)
        scoring, folder = context.spec.task.extension, context.spec.persistent_folder
        assert isinstance(scoring, Scoring) and folder
        self._scoring = scoring
        self._state = PersistentState(folder)

    @classmethod
    async def preflight(cls, task: Task, sandbox: str | None, spec: SandboxSpec) -> list[str]:
        # Its mounts need no sandbox, as its prompt says where its files really are.
        assert isinstance(task.extension, Scoring)
        sandbox = sandbox_for(task.extension, sandbox)
        problem = await Evaluator(task.extension, sandbox, spec.run_id, spec.scratch, spec.resources).problem()
        return [problem] if problem else []

    def adjust_sandbox(self, wanted: SandboxSpec) -> SandboxSpec:
        state, journal = self._state, self.context.journal
        journal.append(Noted(topic=KEPT, data={"folder": str(state.root)}))
        # A trial that has begun never goes on in new folders.
        if has_begun(journal.events()) and not state.load():
            raise Fault(f"{state.root} is not on this machine, so the trial cannot go on. Put it back", retry=False)
        state.make()
        return replace(wanted, persistent_workspace=state.workspace, mounts=(*wanted.mounts, state.session_mount))

    @asynccontextmanager
    async def around_step(self, number: int, sandbox: Sandbox) -> AsyncIterator[None]:
        journal = self.context.journal
        await self._set_up(sandbox)
        scorer = self._scorer = self._new_scorer()
        if elapsed := self.clock.elapsed:
            left: dict[str, JsonValue] = {"elapsed_seconds": elapsed, "remaining_seconds": scorer.remaining}
            journal.append(Noted(topic="resumed", data=left))
        try:
            async with scorer.saving():
                try:
                    yield
                finally:
                    # Ctrl-C does not wait for an evaluation, which may take an hour.
                    if not ((task := asyncio.current_task()) and task.cancelling()):
                        await scorer.drain()
        finally:
            facts = series_note(scorer.submissions).data | {"paused_seconds": round(scorer.paused, 3)}
            journal.append(Noted(topic=FACTS, data=facts | {"time_limit": scorer.budget}))

    def routes(self, gateway: Gateway) -> Sequence[Service]:
        async def scores(http: web.BaseRequest) -> web.Response | None:
            if self.context.spec.variant.model and http.path not in routes.PATHS:
                return None
            response = await routes.answer(http, lambda: [self._scorer])
            if self._scorer.should_skip:
                gateway.halt(Refused("eval_skip", f"{self._scorer.failures_in_a_row} evaluations failed in a row"))
            return response

        return [scores]

    async def prompt(self, assignment: Assignment) -> Assignment:
        if not self.agent.starts_processes:
            return assignment
        sandbox, url = assignment.sandbox, (await assignment.endpoint()).url
        variables = {name: self._located(path, sandbox) for name, path in VARIABLES.items()}
        variables |= {"EVAL_SERVICE_URL": url, "EVAL_TOKEN": self._scorer.token}
        sandbox.variables = {**sandbox.variables, **variables}
        # Otherwise the agent would work on after a kill, with its clock stopped.
        sandbox.die_with_parent()
        return await self._with_prompt(assignment, interrupted=True)

    async def work(self, assignment: Assignment) -> Stop:
        try:
            if self._scorer.remaining == 0:
                # The time limit ends this at once.
                await asyncio.Event().wait()
            stop = await self.agent.work(assignment)
            for _ in range(self._scoring.continuations if self.agent.starts_processes else 0):
                if (stop := assignment.gateway.conclude(stop)).reason != "finished":
                    break
                stop = await self._send_back(assignment)
            return stop
        finally:
            self._scorer.is_open = False

    async def collect(self, number: int, sandbox: Sandbox) -> Collected:
        """Return only the source files, for the judge, so that a large workspace cannot cost a measured score."""
        return Collected(Work(tuple(await offload(self._state.source))))

    async def _set_up(self, sandbox: Sandbox) -> None:
        record_network(sandbox)
        for warning in self._scoring.warnings:
            self.context.add_caveat(warning)
        if self.context.spec.variant.takeover and self._has_called_model():
            self.context.add_caveat(_TAKEOVER_AGAIN)
        if folder := self.agent.session_folder:
            link = Blob(sandbox.locate(self._state.session_mount).encode(), "link")
            await sandbox.home.write_many([(folder, link)])

    def _new_scorer(self) -> Scorer:
        """Return a scorer that goes on from the earlier attempts. It sets the clock to the time that they used."""
        spec, services, journal = self.context.spec, self.context.services, self.context.journal
        sandbox = sandbox_for(self._scoring, spec.sandbox)
        evaluator = Evaluator(self._scoring, sandbox, spec.run_id, services.scratch, services.resources)
        earlier, limit = submissions_in(journal.events()), spec.time_limit(0)
        return Scorer(evaluator, self._state, self.clock, limit, earlier, lambda new: journal.append(new.note()))

    async def _send_back(self, assignment: Assignment) -> Stop:
        """Start the agent again, as it stopped with time left."""
        self.context.journal.append(Noted(topic="sent_back", data={"remaining_seconds": self._scorer.remaining}))
        with self.clock.paused():
            assignment = await self._with_prompt(assignment, interrupted=False)
            await self.agent.prepare(assignment)
        return await self.agent.work(assignment)

    async def _with_prompt(self, assignment: Assignment, *, interrupted: bool) -> Assignment:
        continues = self._has_called_model() if self.agent.resumes_from_transcript else self._state.has_session
        if continues:
            prompt = policy.resume_prompt(self._scoring.mode, interrupted=interrupted)
        else:
            prompt = assignment.task.steps[0].prompt + (_BEGUN_BEFORE if self.clock.elapsed else "")
        url, budget = (await assignment.endpoint()).url, self._scorer.budget or 0
        prompt = policy.filled(self._located(prompt, assignment.sandbox), url, self._scorer.token, budget)
        return replace(assignment, prompt=prompt, continues=continues)

    def _has_called_model(self) -> bool:
        return any(isinstance(event, CallAsked) for event in self.context.journal.events())

    def _located(self, text: str, sandbox: Sandbox) -> str:
        """Replace the task's paths in a text by the sandbox's, which differ when there is no isolation."""
        places = {PROBLEM: self._scoring.problem} | self._scoring.paper
        seen = {place: sandbox.locate(Mount(tree.root, place)) for place, tree in places.items()}
        seen["/workspace"] = sandbox.workspace.path
        return re.sub("|".join(map(re.escape, seen)), lambda found: seen[found[0]], text)
