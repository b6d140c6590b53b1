"""From a run to a dataset: verifying and admitting trials, masking turns, and writing the rows."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from pydantic import Field

from proctor.core.errors import BadInput
from proctor.core.manifest import PlannedVariant
from proctor.core.records import TrialRecord
from proctor.core.takeover import authors
from proctor.core.transcript import Transcript
from proctor.core.userfiles import unknown
from proctor.core.values import Json, Texts, UserPath
from proctor.core.variant import Variant
from proctor.reports.exports import Source
from proctor.reports.exports.training.card import DatasetCard, DatasetFiles
from proctor.store.attempts import AttemptFolder
from proctor.store.disk import PARTIAL_SUFFIX
from proctor.takeover import samples
from proctor.takeover.admission import Admission, handoff_of, verified_prefix
from proctor.takeover.settings import TokenizerSource
from proctor.takeover.turns import MASKS, Turn, turns_of
from proctor.takeover.view import digest

if TYPE_CHECKING:
    from proctor.takeover.tokenizer import Tokenizer

_TAKES_TOKENS = ("trl", "axolotl")


class TrainingOptions(Admission):
    variants: Texts = ()
    tokenizer: TokenizerSource | None = None
    """In place of the run's own."""
    chat_template: UserPath | None = None
    max_length: int = Field(default=65_536, ge=1)
    reasoning: bool = True


def write(name: str, source: Source, target: Path, options: TrainingOptions) -> str:
    dataset, files = _Dataset(name, source, options), DatasetFiles.at(target)
    files.data.parent.mkdir(exist_ok=True)
    with _replacing(files.data) as data, _replacing(files.beside("turns.jsonl")) as turns:
        for record in source.directory.records():
            dataset.add(record, data, turns)
    return " ".join([dataset.card.write(files), *source.omissions])


@contextmanager
def _replacing(path: Path) -> Iterator[TextIO]:
    """A trainer must never find half a dataset."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class _Dataset:
    def __init__(self, name: str, source: Source, options: TrainingOptions) -> None:
        self._name, self._source, self._options = name, source, options
        known = {planned.variant.name: planned for planned in source.directory.manifest.variants}
        for variant in set(options.variants) - known.keys():
            raise BadInput(unknown("variant", variant, known))
        self._planned = {variant: known[variant] for variant in options.variants or known}
        variants = [planned.variant for planned in self._planned.values()]
        if any(variant.replay for variant in variants):
            raise BadInput(
                f"{source.directory.path}: is a replay, so its turns would duplicate its recording's. "
                "Export the run that it replayed."
            )
        # A baseline that ran beside a takeover is usually the student itself.
        self._needs_teacher = not options.variants and any(v.takeover and v.takeover.teacher for v in variants)
        chosen = self._chosen_tokenizer(variants)
        self._tokenizer = _load(chosen, options.chat_template) if chosen else None
        self._reasoning = options.reasoning and name != "openai"
        hashes = self._tokenizer.hashes if self._tokenizer else {}
        self.card = DatasetCard(name, source.report, variants, options.model_dump(mode="json"), chosen, hashes)

    def add(self, record: TrialRecord, data: TextIO, account: TextIO) -> None:
        if not (planned := self._planned.get(record.variant)):
            return
        if not (self._options.considers(record) and record.attempt):
            self.card.count_trial(record.key, "no_verdict")
            return
        if not (folder := self._source.last_attempt(record)):
            self.card.count_trial(record.key, "damaged_journal")
            return
        transcript = folder.transcript()
        objection = next(self._objections(record, planned, folder, transcript), None)
        self.card.count_trial(record.key, objection)
        if objection:
            return
        trained = []
        for turn in turns_of(transcript, authors(folder.events()), planned.profile, reasoning=self._reasoning):
            sample_id = "/".join(map(str, (*record.key, turn.call.asked.call)))
            row, mask = self._row(turn, planned.variant)
            self.card.count_turn(mask)
            _write_line(account, _account(sample_id, turn, mask))
            if row and not mask:
                self._write_row({"sample_id": sample_id} | row, data)
            elif not mask:
                trained.append(turn)
        for conversation in samples.conversations(trained):
            self._write_row(conversation.openai_row() if self._name == "openai" else conversation.axolotl_row(), data)

    def _write_row(self, row: Json, data: TextIO) -> None:
        self.card.count_row(row)
        _write_line(data, row)

    def _chosen_tokenizer(self, variants: list[Variant]) -> str | None:
        own = {variant.takeover.tokenizer for variant in variants if variant.takeover} - {None}
        if not self._options.tokenizer and len(own) > 1 and self._name in _TAKES_TOKENS:
            raise BadInput("the variants have different tokenizers. Choose one: --set tokenizer=DIR|HUB_ID.")
        chosen = self._options.tokenizer or (own.pop() if len(own) == 1 and self._name in _TAKES_TOKENS else None)
        if self._options.chat_template and not chosen:
            raise BadInput("a chat_template needs a tokenizer. Add --set tokenizer=DIR|HUB_ID.")
        return chosen

    def _objections(
        self, record: TrialRecord, planned: PlannedVariant, folder: AttemptFolder, transcript: Transcript
    ) -> Iterator[str]:
        takeover = planned.variant.takeover
        if takeover and not self._receipts_hold(record, planned.variant, folder, transcript):
            yield "bad_receipts"
        yield from self._options.objections(record, transcript, planned.profile)
        taught = takeover and (takeover.kind == "P1" or handoff_of(record))
        if not taught and (takeover or self._needs_teacher):
            yield "no_teacher_turn"
        if not any(call.reply for call in transcript.calls):
            yield "no_model_turn"

    def _receipts_hold(
        self, record: TrialRecord, variant: Variant, folder: AttemptFolder, transcript: Transcript
    ) -> bool:
        handoff, written = handoff_of(record), authors(folder.events())
        if handoff and any((call >= handoff.call) != (author == "teacher") for call, author in written.items()):
            return False
        if any(call.reply and call.asked.call not in written for call in transcript.calls):
            return False
        try:
            prefix = verified_prefix(folder.path, handoff, transcript)
        except ValueError:
            return False
        tokenizer, takeover = self._tokenizer, variant.takeover
        # The ids can be checked only with the very files that counted them, and a template that knows no date.
        if (
            not (prefix and tokenizer and takeover)
            or tokenizer.hashes != takeover.tokenizer_files
            or tokenizer.is_dated
        ):
            return True
        view, receipt = prefix
        return receipt.get("prefix_ids_sha256") == digest(tokenizer.prefix(view, _switches(variant)))

    def _row(self, turn: Turn, variant: Variant) -> tuple[Json | None, str | None]:
        """The turn's own row, if its format has one for each turn, and the strongest reason to mask it."""
        if turn.mask in ("STUDENT_TURN", "SIDE_REQUEST"):
            return None, turn.mask
        try:
            row = self._token_row(turn, variant)
            if self._name == "sharegpt":
                row = samples.sharegpt_row(turn)
            elif self._name == "trl":
                row = row or samples.completion_row(turn)
        except samples.Masked as masked:
            return None, next(mask for mask in MASKS if mask in (turn.mask, *masked.args))
        return row, turn.mask

    def _token_row(self, turn: Turn, variant: Variant) -> Json | None:
        if not self._tokenizer:
            return None
        try:
            row = samples.token_row(turn, self._tokenizer, _switches(variant), self._options.max_length)
        except samples.Masked as masked:
            # The other formats' trainers bring their own template, so only the length counts.
            if self._name in _TAKES_TOKENS or "OVER_LENGTH" in masked.args:
                raise
            return None
        return row if self._name in _TAKES_TOKENS else None


def _load(source: str, template: Path | None) -> "Tokenizer":
    from proctor.takeover.tokenizer import Tokenizer

    return Tokenizer(source, template)


def _switches(variant: Variant) -> Json:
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
