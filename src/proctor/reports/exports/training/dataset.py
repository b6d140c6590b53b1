"""What every training export does: verifying and admitting trials, and writing the rows with their card."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TextIO, TypeVar

from pydantic import Field

from proctor.core.errors import BadInput
from proctor.core.manifest import PlannedVariant
from proctor.core.records import TrialRecord
from proctor.core.takeover import Phase, authors
from proctor.core.transcript import Transcript
from proctor.core.userfiles import unknown
from proctor.core.values import Json, Texts, UserPath
from proctor.core.variant import Variant
from proctor.reports.exports import Source
from proctor.reports.exports.training.card import DatasetCard
from proctor.reports.exports.training.evaluation import EvaluationTasks, Sources
from proctor.reports.exports.training.files import TURNS, DatasetFiles
from proctor.takeover.admission import Admission, handoff_of, verified_prefix
from proctor.takeover.settings import TokenizerSource
from proctor.takeover.turns import Turn, turns_of
from proctor.takeover.view import digest

if TYPE_CHECKING:
    from proctor.takeover.tokenizer import Tokenizer

USES_TEMPLATE = ("trl", "axolotl", "dpo")
"""The formats that are trained as the student's own chat template renders them."""


class TrainingOptions(Admission):
    variants: Texts = ()
    """Use only these variants."""
    tokenizer: TokenizerSource | None = None
    """A tokenizer in place of the run's own: a folder, or an id on the Hugging Face Hub."""
    chat_template: UserPath | None = None
    """A Jinja file in place of the tokenizer's chat template."""
    max_length: int = Field(default=65_536, ge=1)
    """Turns that are longer than this many tokens are masked, and never cut. It needs a tokenizer."""
    reasoning: bool = True
    """With `false`, reasoning is left out, which keeps the turns of a model that hides its reasoning."""
    exclude_suite: Sources = ()
    """Suites, experiments or runs whose tasks are reserved for evaluation, and so left out."""
    overwrite: bool = Field(default=False, exclude=True)
    """Replace an earlier export."""


Options = TypeVar("Options", bound=TrainingOptions)


@dataclass(frozen=True)
class Trial:
    """A trial's last attempt, as its journal has it."""

    record: TrialRecord
    planned: PlannedVariant
    transcript: Transcript
    authors: Mapping[int, Phase]
    keeps_reasoning: bool

    @cached_property
    def turns(self) -> list[Turn]:
        return list(turns_of(self.transcript, self.authors, self.planned.profile, reasoning=self.keeps_reasoning))

    def sample_id(self, turn: Turn) -> str:
        return "/".join(map(str, (*self.record.key, turn.call.asked.call)))


class Dataset(ABC, Generic[Options]):
    """One export in progress. A subclass makes rows of the trials that are admitted."""

    _data: TextIO
    _turns: TextIO

    @classmethod
    def export(cls, name: str, source: Source, target: Path, options: Options) -> str:
        dataset, files = cls(name, source, options), DatasetFiles.at(target)
        with files.drafted(name, overwrite=options.overwrite) as draft:
            with _created(draft.data) as dataset._data, _created(draft.beside(TURNS)) as dataset._turns:
                dataset.fill()
            dataset.card.write(draft)
        return " ".join([dataset.card.sentence(files), *source.omissions])

    def __init__(self, name: str, source: Source, options: Options) -> None:
        self.name, self.source, self.options = name, source, options
        known = {planned.variant.name: planned for planned in source.directory.manifest.variants}
        for variant in set(options.variants) - known.keys():
            raise BadInput(unknown("variant", variant, known))
        self._planned = {variant: known[variant] for variant in options.variants or known}
        self.variants = [planned.variant for planned in self._planned.values()]
        if any(variant.replay for variant in self.variants):
            raise BadInput(
                f"{source.directory.path}: is a replay, so its turns would duplicate its recording's. "
                "Export the run that it replayed."
            )
        self._evaluation = EvaluationTasks(options.exclude_suite, source.directory.manifest)
        chosen = self._chosen_tokenizer()
        self.tokenizer = _load(chosen, options.chat_template) if chosen else None
        hashes, settings = self.tokenizer.hashes if self.tokenizer else {}, options.model_dump(mode="json")
        self.card = DatasetCard(name, source.report, self.variants, settings, chosen, hashes, self._evaluation)

    @abstractmethod
    def fill(self) -> None:
        """Write the rows."""

    @abstractmethod
    def objections(self, trial: Trial) -> Iterator[str]:
        """Yield the reasons for which this kind of dataset drops a trial."""

    def admit(self, record: TrialRecord) -> Trial | None:
        """Return the trial if it may be used. Otherwise record the reason on the card, and return None."""
        if not (planned := self._planned.get(record.variant)):
            return None
        objection: str | None
        if record.task in self._evaluation.left_out:
            objection = "evaluation_task"
        elif not (self.options.considers(record) and record.attempt):
            objection = "no_verdict"
        elif not (folder := self.source.last_attempt(record)):
            objection = "damaged_journal"
        else:
            reasoning = self.options.reasoning and self.name != "openai"
            trial = Trial(record, planned, folder.transcript(), authors(folder.events()), reasoning)
            objection = next(self._all_objections(trial, folder.path), None)
        self.card.count_trial(record.key, objection)
        return None if objection else trial

    def write_row(self, row: Json, tokenised: Sequence[Json]) -> None:
        self.card.count_row(tokenised)
        _write_line(self._data, row)

    def write_turn(self, sample_id: str, turn: Turn, mask: str | None) -> None:
        self.card.count_turn(mask)
        _write_line(self._turns, _account(sample_id, turn, mask))

    def _chosen_tokenizer(self) -> str | None:
        own = {variant.takeover.tokenizer for variant in self.variants if variant.takeover} - {None}
        if not self.options.tokenizer and len(own) > 1 and self.name in USES_TEMPLATE:
            raise BadInput("the variants have different tokenizers. Choose one: --set tokenizer=DIR|HUB_ID.")
        chosen = self.options.tokenizer or (own.pop() if len(own) == 1 and self.name in USES_TEMPLATE else None)
        if self.options.chat_template and not chosen:
            raise BadInput("a chat_template needs a tokenizer. Add --set tokenizer=DIR|HUB_ID.")
        return chosen

    def _all_objections(self, trial: Trial, folder: Path) -> Iterator[str]:
        if trial.planned.variant.takeover and not self._receipts_hold(trial, folder):
            yield "bad_receipts"
        yield from self.objections(trial)
        if not any(call.reply for call in trial.transcript.calls):
            yield "no_model_turn"

    def _receipts_hold(self, trial: Trial, folder: Path) -> bool:
        handoff, variant = handoff_of(trial.record), trial.planned.variant
        transcript, written = trial.transcript, trial.authors
        if handoff and any((call >= handoff.call) != (author == "teacher") for call, author in written.items()):
            return False
        if any(call.reply and call.asked.call not in written for call in transcript.calls):
            return False
        try:
            prefix = verified_prefix(folder, handoff, transcript)
        except ValueError:
            return False
        tokenizer, takeover = self.tokenizer, variant.takeover
        # The ids can be checked only with the very files that counted them, and a template that knows no date.
        if (
            not (prefix and tokenizer and takeover)
            or tokenizer.hashes != takeover.tokenizer_files
            or tokenizer.is_dated
        ):
            return True
        view, receipt = prefix
        return receipt.get("prefix_ids_sha256") == digest(tokenizer.prefix(view, switches_of(variant)))


def _load(source: str, template: Path | None) -> "Tokenizer":
    from proctor.takeover.tokenizer import Tokenizer

    return Tokenizer(source, template)


def switches_of(variant: Variant) -> Json:
    from proctor.takeover.tokenizer import switches_for

    return switches_for(variant.model)


def _account(sample_id: str, turn: Turn, mask: str | None) -> Json:
    ended = turn.call.ended
    assert ended and turn.call.reply
    return {
        "sample_id": sample_id,
        "author": turn.author,
        "model": ended.model,
        "train": mask is None,
        "masked_response_reason": mask,
        "reply": turn.reply,
        "raw_reasoning": turn.call.reply.raw_reasoning or None,
        "tokens": ended.tokens.model_dump() if ended.tokens else None,
        "spend": ended.spend.model_dump(),
    }


def _write_line(file: TextIO, row: Json) -> None:
    file.write(json.dumps(row, ensure_ascii=False) + "\n")


def _created(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", newline="\n")
