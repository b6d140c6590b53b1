"""The stage of a scored task: a workspace that is kept, scores on the endpoint, and one clock over all attempts."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from aiohttp import web
from pydantic import JsonValue

from proctor.agents.base import Assignment
from proctor.agents.builtin import Builtin
from proctor.agents.clis.base import Cli
from proctor.core.journal import CAVEAT, FACTS, Noted
from proctor.core.records import StepWork, Stop
from proctor.core.scored import PROBLEM, VARIABLES, Scoring, series_note, submissions_in
from proctor.core.transcript import Transcript
from proctor.core.trees import Blob, Change
from proctor.gateway.endpoint import Service
from proctor.gateway.errors import Refused
from proctor.sandboxes.base import Mount
from proctor.scored import evaluator, policy, routes
from proctor.scored.continuing import kept_in
from proctor.scored.scorer import Scorer
from proctor.scored.state import PersistentState
from proctor.trial.step import StepRunner

_BEGUN_BEFORE = (
    "\nYou have worked on this before. Your workspace and your submissions are kept. Check the clock first.\n"
)
_TAKEOVER_AGAIN = (
    "A takeover trial was resumed. A handoff stays in force, but before one the triggers and the numbers of the "
    "student's requests began anew."
)


@dataclass(frozen=True)
class ScoredStage(StepRunner):
    @property
    def _scoring(self) -> Scoring:
        assert self.spec.task.scoring
        return self.spec.task.scoring

    @cached_property
    def _kept(self) -> PersistentState:
        kept = kept_in(self.journal.events())
        assert kept
        return kept

    @cached_property
    def _scorer(self) -> Scorer:
        spec, services, journal = self.spec, self.services, self.journal
        sandbox = evaluator.sandbox_for(self._scoring, spec.sandbox)
        measure = evaluator.Evaluator(self._scoring, sandbox, spec.run_id, services.scratch, services.resources)
        earlier = submissions_in(journal.events())
        return Scorer(measure, self._kept, self.clock, self._limit(0), earlier, lambda new: journal.append(new.note()))

    async def set_up(self) -> None:
        await super().set_up()
        for warning in self._scoring.warnings:
            self.journal.append(Noted(topic=CAVEAT, data={"text": warning}))
        if self.spec.variant.takeover and Transcript.from_events(self.journal.events()).calls:
            self.journal.append(Noted(topic=CAVEAT, data={"text": _TAKEOVER_AGAIN}))
        if isinstance(self.agent, Cli) and "/*/" in self.agent.sessions:
            # Only the folder of conversations: the rest of the home may hold a login.
            folder = self.agent.sessions.partition("/*/")[0]
            link = self.sandbox.locate(self._kept.session_mount)
            await self.sandbox.home.write_many([(folder, Blob(link.encode(), "link"))])

    async def play(self, step: int) -> StepWork:
        scorer = self._scorer
        if elapsed := self.clock.elapsed:
            left: dict[str, JsonValue] = {"elapsed_seconds": elapsed, "remaining_seconds": scorer.remaining}
            self.journal.append(Noted(topic="resumed", data=left))
        try:
            async with scorer.saving():
                return await super().play(step)
        finally:
            facts = series_note(scorer.submissions).data | {"paused_seconds": round(scorer.paused, 3)}
            self.journal.append(Noted(topic=FACTS, data=facts | {"time_limit": scorer.budget}))

    def _began(self) -> float:
        return 0

    def _routes(self) -> Sequence[Service]:
        async def scores(http: web.BaseRequest) -> web.Response | None:
            if self.spec.variant.model and http.path not in routes.PATHS:
                return None
            response = await routes.answer(http, lambda: [self._scorer])
            if self._scorer.should_skip:
                self.gateway.halt(Refused("eval_skip", f"{self._scorer.failures_in_a_row} evaluations failed in a row"))
            return response

        return [scores]

    async def _prepared(self, assignment: Assignment) -> Assignment:
        # The limits on tokens, cost and turns are the whole trial's.
        self.gateway.spent = Transcript.from_events(self.journal.events()).spend
        if not self.agent.starts_processes:
            return await super()._prepared(assignment)
        url = (await assignment.endpoint()).url
        variables = {name: self._located(path) for name, path in VARIABLES.items()}
        variables |= {"EVAL_SERVICE_URL": url, "EVAL_TOKEN": self._scorer.token}
        self.sandbox.variables = {**self.sandbox.variables, **variables}
        # Or after a kill the agent would work on, with its clock stopped.
        self.sandbox.die_with_parent()
        return await self._briefed(assignment, interrupted=True)

    async def _briefed(self, assignment: Assignment, *, interrupted: bool) -> Assignment:
        if isinstance(self.agent, Builtin):
            continues = bool(Transcript.from_events(self.journal.events()).calls)
        else:
            continues = self._kept.has_session
        if continues:
            prompt = policy.resume_prompt(self._scoring.mode, interrupted=interrupted)
        else:
            prompt = self.spec.task.steps[0].prompt + _BEGUN_BEFORE * (self.clock.elapsed > 0)
        url, budget = (await assignment.endpoint()).url, self._scorer.budget or 0
        prompt = policy.filled(self._located(prompt), url, self._scorer.token, budget)
        return await super()._prepared(replace(assignment, prompt=prompt, continues=continues))

    def _located(self, text: str) -> str:
        """Without a sandbox, nothing is where the task says."""
        places = {PROBLEM: self._scoring.problem} | self._scoring.paper
        seen = {place: self.sandbox.locate(Mount(tree.root, place)) for place, tree in places.items()}
        seen["/workspace"] = self.sandbox.workspace.path
        return re.sub("|".join(map(re.escape, seen)), lambda found: seen[found[0]], text)

    async def _race(self, assignment: Assignment, began: float, limit: float | None) -> Stop:
        try:
            return await super()._race(assignment, began, limit)
        finally:
            self._scorer.is_open = False

    async def _work(self, assignment: Assignment) -> Stop:
        if self._scorer.remaining == 0:
            await asyncio.Event().wait()
        stop = await super()._work(assignment)
        for _ in range(self._scoring.continuations if self.agent.starts_processes else 0):
            if (stop := self.gateway.conclude(stop)).reason != "finished":
                break
            self.journal.append(Noted(topic="sent_back", data={"remaining_seconds": self._scorer.remaining}))
            with self.clock.paused():
                assignment = await self._briefed(assignment, interrupted=False)
            stop = await super()._work(assignment)
        return stop

    async def _halt(self) -> None:
        await super()._halt()
        task = asyncio.current_task()
        # Ctrl-C does not wait for an evaluation, which may take an hour.
        if not (task and task.cancelling()):
            await self._scorer.drain()

    async def _gather(self, number: int) -> tuple[list[Change], str | None]:
        """The code alone, for the judge. No size of the workspace can take away a score that was measured."""
        return await asyncio.to_thread(self._kept.source), None
