"""Preference pairs for TRL's DPOTrainer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from proctor.core.records import TrialKey, TrialRecord
from proctor.core.userfiles import read_text
from proctor.core.values import Json
from proctor.reports.exports import Source
from proctor.reports.exports.training.dataset import Dataset, TrainingOptions, Trial, switches_of
from proctor.takeover import preferences, samples
from proctor.takeover.admission import handoff_of
from proctor.takeover.samples import Masked
from proctor.takeover.turns import Turn
from proctor.takeover.view import with_parsed_arguments


class PairOptions(TrainingOptions):
    multi_turn: bool = False
    """Let both sides of a pair run on to the trial's end. TRL then also puts loss on their tool results."""


class _Side(NamedTuple):
    trial: Trial
    turns: Sequence[Turn]


class Pairs(Dataset[PairOptions]):
    def __init__(self, name: str, source: Source, options: PairOptions) -> None:
        super().__init__(name, source, options)
        self._uses: Counter[TrialKey] = Counter()
        self._written: set[tuple[str, ...]] = set()
        self._listed: set[str] = set()
        # In each row, it makes TRL render what was checked here.
        self._template = {"chat_template": read_text(options.chat_template)} if options.chat_template else {}

    def fill(self) -> None:
        by_task: defaultdict[str, list[TrialRecord]] = defaultdict(list)
        for record in sorted(self.source.directory.records(), key=lambda record: record.key):
            by_task[record.task].append(record)
        for records in by_task.values():
            self._add_task([trial for record in records if (trial := self.admit(record))])

    def objections(self, trial: Trial) -> Iterator[str]:
        record, rules = trial.record, self.options
        if record.status == "failed" and not handoff_of(record):
            # It gives the worse side, so only what casts doubt on its verdict counts.
            rules = rules.model_copy(update={"include_failed": True, "strict": False})
            if record.attempt and any(step.stop.reason == "crashed" for step in record.attempt.steps):
                yield "crashed"
        yield from rules.objections(record, trial.transcript, trial.planned.profile)
        if not (record.decided or handoff_of(record)):
            yield "no_verdict"

    def _add_task(self, trials: list[Trial]) -> None:
        # After a handoff the verdict is two models' work, so it says nothing of the student's replies.
        passed = [trial for trial in trials if trial.record.status == "passed" and not handoff_of(trial.record)]
        for trial in trials:
            try:
                if handoff_of(trial.record):
                    self._add_withheld(trial)
                elif trial.record.status == "failed":
                    self._add_failed(trial, passed)
            except Masked as masked:
                self.card.count_trial(trial.record.key, masked.args[0])
        for trial in passed:
            if not self._uses[trial.record.key]:
                self.card.count_trial(trial.record.key, "not_needed")

    def _add_withheld(self, trial: Trial) -> None:
        taught, withheld = preferences.withheld_in(_own_turns(trial))
        # The student's reply was never graded, so nothing shows that another final answer is better.
        if "tool_calls" not in taught.reply:
            raise Masked("same_action")
        self._add_pair(_Side(trial, [taught]), _Side(trial, [withheld]), "takeover")

    def _add_failed(self, trial: Trial, passed: list[Trial]) -> None:
        step = next((number for number, status in enumerate(_step_statuses(trial)) if status == "failed"), 0)
        fit = [
            _Side(other, _own_turns(other, step))
            for other in passed
            if _set_up(other) == _set_up(trial) and _step_statuses(other)[step : step + 1] == ["passed"]
        ]
        if not fit:
            raise Masked("no_passing_trial")
        turns, profile = _own_turns(trial, step), trial.planned.profile
        fork = preferences.fork_of(turns, [side.turns for side in fit])
        span = slice(fork.place, None if self.options.multi_turn else fork.place + 1)
        rejected, rivals = _Side(trial, turns[span]), [_Side(fit[n].trial, fit[n].turns[span]) for n in fork.rivals]
        passing_actions = [preferences.actions_of(side.turns, profile) for side in rivals]
        if preferences.actions_of(rejected.turns, profile) in passing_actions:
            raise Masked("same_action")
        # The least used comes first, so that the chosen replies vary.
        *earlier, last = sorted(rivals, key=lambda side: self._uses[side.trial.record.key])
        for chosen in earlier:
            with suppress(Masked):
                self._add_pair(chosen, rejected, "verdicts")
                return
        self._add_pair(last, rejected, "verdicts")

    def _add_pair(self, chosen: _Side, rejected: _Side, origin: str) -> None:
        preferences.check_sides(chosen.turns, rejected.turns)
        first, switches = rejected.turns[0], switches_of(rejected.trial.planned.variant)
        prompt, completions = first.prompt, [preferences.completion_of(side.turns) for side in (chosen, rejected)]
        identity = (
            rejected.trial.record.task,
            preferences.request_key(first),
            *map(preferences.content_key, completions),
        )
        if identity in self._written:
            raise Masked("duplicate")
        tokenised = [
            samples.token_row(prompt, completion, self.tokenizer, switches, self.options.max_length)
            for completion in completions
            if self.tokenizer
        ]
        row = {
            "prompt": _for_templates(prompt["messages"]),
            "chosen": _for_templates(completions[0]),
            "rejected": _for_templates(completions[1]),
            "tools": prompt["tools"],
            "chat_template_kwargs": switches | self._template,
            "origin": origin,
            "chosen_id": chosen.trial.sample_id(chosen.turns[0]),
            "rejected_id": rejected.trial.sample_id(first),
        }
        self.write_row(row, tokenised)
        self._written.add(identity)
        self._uses[chosen.trial.record.key] += 1
        for trial, turns in (chosen, rejected):
            for turn in turns:
                if (sample_id := trial.sample_id(turn)) not in self._listed:
                    self._listed.add(sample_id)
                    self.write_turn(sample_id, turn, None)


def _own_turns(trial: Trial, step: int | None = None) -> list[Turn]:
    return [turn for turn in trial.turns if "SIDE_REQUEST" not in turn.flaws and step in (None, turn.call.asked.step)]


def _step_statuses(trial: Trial) -> list[str]:
    """Return the verdict on each step or try, so that a first try that failed is never the chosen side."""
    grading = trial.record.grading
    return [step.status for step in (*grading.earlier_tries, *grading.steps)] if grading else []


def _set_up(trial: Trial) -> Json:
    """Return the settings that two paired trials must share. Under other limits or tools, a reply might have passed."""
    return trial.planned.variant.model_dump(exclude={"name", "model", "takeover"})


def _for_templates(messages: list[Json]) -> list[Json]:
    return list(map(with_parsed_arguments, messages))
