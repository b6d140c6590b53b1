"""The search. gepa chooses parents and train tasks, and this module runs, reflects and keeps the caps.

gepa's choices follow from the seed and the scores. So a search is resumed by starting it again on the stored steps.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from proctor.core.errors import RunStopped
from proctor.optimizer import objectives
from proctor.optimizer.evidence import Evidence
from proctor.optimizer.markdown import last_fenced_block
from proctor.optimizer.reflection import Reflection, Reflector, prompt_for
from proctor.optimizer.results import Candidate, Score, Search
from proctor.optimizer.study import TASKS_PER_ROUND, Study
from proctor.optimizer.targets import digest
from proctor.optimizer.trials import OutOfMoney, Say, Step, Trials
from proctor.reports.numbers import dollars

_TEXT = "text"
_KEPT, _UNFINISHED, _NO_BETTER = "kept", "the search ended first", "no better than its parent"
_COST_MARGIN = 1.25
"""The factor by which test trials may cost more than those seen so far."""
_NO_TRIALS = "the cap on trials leaves only the test's share"
_NO_MONEY = "the cost cap leaves only the test's share"


class _Ended(BaseException):
    """Leaves gepa's loop, which would swallow an `Exception` from a reflection and ask again."""

    def __init__(self, why: str | Exception) -> None:
        self.why = why


@dataclass
class Searcher:
    """Runs the search, as the adapter that gepa calls."""

    study: Study
    trials: Trials
    reflector: Reflector
    ask: Callable[[int, str], Reflection]
    max_trials: int
    max_cost: float | None
    say: Say

    def __post_init__(self) -> None:
        self._settings, self._splits = self.study.settings, self.study.splits
        self._evidence = Evidence(self.study)
        self._candidates = [Candidate(number=0, parent=None, text=self.study.target.text, outcome="original")]
        self._round = self._last_reflection = 0
        self._usual_cost: float | None = None

    def search(self) -> Search:
        """Run the search and return its candidates.

        Raises `RunStopped` for an outage, so that the test tasks are kept for a finished search.
        """
        adapter: Any = self
        try:
            optimize(
                seed_candidate={_TEXT: self.study.target.text},
                trainset=list(self._splits.train),
                valset=list(self._splits.validation),
                adapter=adapter,
                reflection_minibatch_size=min(TASKS_PER_ROUND, len(self._splits.train)),
                skip_perfect_score=self._settings.objective != "cost",
                stop_callbacks=lambda gepa_state: self._reason_to_stop() is not None,
                logger=self,
                seed=self.study.plan.settings.seed,
            )
            why = self._reason_to_stop()
        except _Ended as ended:
            if isinstance(ended.why, Exception):
                raise ended.why from None
            why = ended.why
        if not self._candidates[0].validation:
            raise RunStopped(f"the search could not begin, as {why}. Run the same command with a higher cap.")
        return Search(candidates=tuple(self._candidates), best=self._best().number, ended=why or "")

    def log(self, message: str) -> None:
        """Drop gepa's own account of the search."""

    def evaluate(
        self, batch: list[str], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[Step, str]:
        own = next(known for known in self._candidates[::-1] if known.text == candidate[_TEXT] and _is_live(known))
        tasks = sorted(set(batch))
        if tasks[0] in self._splits.validation:
            step = self._validate(own)
        elif own.validation:
            self._round += 1
            self.say(f"Round {self._round}: candidate {own.number} on {len(tasks)} train tasks. {self._used()}")
            step = self._step(f"round-{self._round}-parent", own, tasks, then=[tasks, self._splits.validation])
        else:
            step = self._step(f"round-{self._round}-child", own, tasks, then=[self._splits.validation])
            score = self._score(step)
            assert own.parent_train
            self.say(f"  candidate {own.number} scores {score.value:.2f}, and its parent {own.parent_train.value:.2f}")
            outcome = _UNFINISHED if score.value > own.parent_train.value else _NO_BETTER
            self._update(own, train=score, outcome=outcome)
        scores = objectives.task_scores(step.rows, self._settings, self._usual_cost)
        # gepa needs a number for each task. The mean of the others leaves an error out of every comparison.
        mean = fmean(scores.values())
        return EvaluationBatch(batch, [scores.get(task, mean) for task in batch], [step] * len(batch))

    def make_reflective_dataset(
        self, candidate: dict[str, str], evaluated: EvaluationBatch[Step, str], names: list[str]
    ) -> dict[str, list[dict[str, Step]]]:
        return {_TEXT: [{"step": step} for step in (evaluated.trajectories or [])[:1]]}

    def propose_new_texts(
        self, candidate: dict[str, str], dataset: Mapping[str, Sequence[Mapping[str, Step]]], names: list[str]
    ) -> dict[str, str]:
        try:
            new = self._propose(candidate[_TEXT], dataset[_TEXT][0]["step"])
        except Exception as error:
            raise _Ended(error) from None
        self._candidates.append(new)
        if not _is_live(new):
            self.say(f"  candidate {new.number} is dropped: {new.outcome}")
        return {_TEXT: new.text} if _is_live(new) else {}

    def _propose(self, text: str, step: Step) -> Candidate:
        self._last_reflection = self._round
        call = self.reflector.stored(self._round) or self._reflect(text, step)
        new = last_fenced_block(call.reply or "") or ""
        if call.finish == "length":
            outcome = "the reply reached the output limit"
        elif not new:
            outcome = "the reply has no text in a fenced block"
        elif len(new) > self.study.max_length:
            outcome = f"longer than {self.study.max_length:,} characters"
        elif twin := next((known for known in self._candidates if known.text == new and known.validation), None):
            outcome = f"the same as candidate {twin.number}"
        else:
            outcome = _UNFINISHED
        parent = next(known.number for known in self._candidates if known.text == text and known.validation)
        number = len(self._candidates)
        return Candidate(number=number, parent=parent, text=new, outcome=outcome, parent_train=self._score(step))

    def _reflect(self, text: str, step: Step) -> Reflection:
        """Ask the reflecting model for a better text, showing one trial of each task, a failed one if there is any."""
        results = zip(step.records, (objectives.result_of(row, self._settings) for row in step.rows), strict=True)
        known = [(passed, record) for record, passed in results if passed is not None]
        shown = {record.task: record for _, record in sorted(known, key=lambda pair: not pair[0])}
        trials = [self._evidence.describe(r, step.directory.last_attempt(r).transcript()) for r in shown.values()]
        prompt = prompt_for(self.study, text, trials)
        self._afford("", [list(shown), self._splits.validation], self.reflector.likely_cost(prompt))
        call = self.ask(self._round, prompt)
        if self.max_cost is not None and call.spend.usage is None:
            raise RunStopped(
                f"{call.model} reports no token usage, so the cost cap cannot be enforced. "
                "Choose another --reflect-model."
            )
        return call

    def _validate(self, candidate: Candidate) -> Step:
        tasks = self._splits.validation
        self.say(f"{'  candidate' if candidate.number else 'Candidate'} {candidate.number} on the validation tasks")
        step = self._step(f"validation-{candidate.number}", candidate, tasks, then=[])
        if not candidate.number and self._settings.objective == "cost":
            self._usual_cost = self._score(step).cost_usd
        score = self._score(step)
        self._update(candidate, validation=score, outcome=_KEPT if candidate.number else candidate.outcome)
        self.say(f"  it scores {score.value:.2f}")
        return step

    def _step(self, name: str, candidate: Candidate, tasks: Sequence[str], then: Sequence[Sequence[str]]) -> Step:
        """Return a stored step, or run it if the caps also cover the steps that would make it of use."""
        # With this in its name, no stored step can stand in for another text's.
        name += "-" + digest("\0".join([candidate.text, *tasks]))[:6]
        if step := self.trials.finished(name):
            return step
        try:
            share = self._afford(name, [tasks, *then])
            return self.trials.run(name, {f"candidate-{candidate.number}": candidate.text}, tasks, share)
        except OutOfMoney:
            raise _Ended(_NO_MONEY) from None

    def _afford(self, name: str, steps: Sequence[Sequence[str]], extra: float = 0) -> float | None:
        """End the search unless the caps cover these steps and the test. Returns the money that the steps may use."""
        trials, test = sum(map(self.study.trials_on, steps)), self.study.test_trials
        if self.trials.count(name) + trials + test > self.max_trials:
            raise _Ended(_NO_TRIALS)
        if self.max_cost is None:
            return None
        left = self.max_cost - self.trials.cost(name) - self.reflector.cost - extra
        if not (usual := self.trials.usual_cost()):
            return left * trials / (trials + test * _COST_MARGIN)
        validated = (self.trials.usual_cost(f"validation-{known.number}-") or 0 for known in self._candidates)
        share = left - test * max(usual, *validated) * _COST_MARGIN
        if share < trials * usual:
            raise _Ended(_NO_MONEY)
        return share

    def _reason_to_stop(self) -> str | None:
        best = self._best()
        if self._settings.objective != "cost" and best.number and best.validation and best.validation.value == 1:
            return f"candidate {best.number} passes every validation task"
        if self._round - self._last_reflection >= 2 * math.ceil(len(self._splits.train) / TASKS_PER_ROUND):
            return "the train tasks show no failure to learn from"
        return None

    def _best(self) -> Candidate:
        """Return the best candidate on the validation tasks. A tie goes to the shortest that has beaten its parent."""
        ranks = {c.number: (c.validation.value, c.number > 0, -len(c.text)) for c in self._candidates if c.validation}
        return self._candidates[max(ranks, key=lambda number: ranks[number], default=0)]

    def _score(self, step: Step) -> Score:
        return objectives.score_of(step.rows, self._settings, self._usual_cost)

    def _update(self, candidate: Candidate, **changes: object) -> None:
        self._candidates[candidate.number] = candidate.model_copy(update=changes)

    def _used(self) -> str:
        cost = self.trials.cost() + self.reflector.cost
        used = f"{self.trials.count():,} of {self.max_trials:,} trials used"
        return f"{used}, {dollars(cost)}." if cost else f"{used}."


def _is_live(candidate: Candidate) -> bool:
    """Say whether a candidate is still in the search."""
    return candidate.validation is not None or candidate.outcome in (_UNFINISHED, "original")
