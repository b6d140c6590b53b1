"""Examples for supervised training, in which only sound turns carry loss."""

from collections.abc import Iterator

from proctor.core.values import Json
from proctor.core.variant import Variant
from proctor.reports.exports.training.dataset import USES_TEMPLATE, Dataset, TrainingOptions, Trial, switches_of
from proctor.takeover import samples
from proctor.takeover.admission import handoff_of
from proctor.takeover.turns import MASKS, Turn


class Examples(Dataset[TrainingOptions]):
    def fill(self) -> None:
        for record in self.source.directory.records():
            if trial := self.admit(record):
                self._add(trial)

    def objections(self, trial: Trial) -> Iterator[str]:
        yield from self.options.objections(trial.record, trial.transcript, trial.planned.profile)
        takeover = trial.planned.variant.takeover
        taught = takeover and (takeover.kind == "P1" or handoff_of(trial.record))
        # A baseline that ran beside a takeover is usually the student itself.
        is_baseline = not self.options.variants and any(v.takeover and v.takeover.teacher for v in self.variants)
        if not taught and (takeover or is_baseline):
            yield "no_teacher_turn"

    def _add(self, trial: Trial) -> None:
        trained = []
        for turn in trial.turns:
            sample_id = trial.sample_id(turn)
            row, mask = self._row(turn, trial.planned.variant)
            self.write_turn(sample_id, turn, mask)
            if row and not mask:
                self.write_row({"sample_id": sample_id} | row, [row] if "input_ids" in row else [])
            elif not mask:
                trained.append(turn)
        for conversation in samples.conversations(trained):
            self.write_row(conversation.openai_row() if self.name == "openai" else conversation.axolotl_row(), [])

    def _row(self, turn: Turn, variant: Variant) -> tuple[Json | None, str | None]:
        """Return the turn's row, if the format has one for each turn, and the strongest reason to mask it."""
        if turn.mask in ("STUDENT_TURN", "SIDE_REQUEST"):
            return None, turn.mask
        try:
            row = self._token_row(turn, variant)
            if self.name == "sharegpt":
                row = samples.sharegpt_row(turn)
            elif self.name == "trl":
                row = row or samples.completion_row(turn)
        except samples.Masked as masked:
            return None, next(mask for mask in MASKS if mask in (turn.mask, *masked.args))
        return row, turn.mask

    def _token_row(self, turn: Turn, variant: Variant) -> Json | None:
        if not self.tokenizer:
            return None
        try:
            row = samples.token_row(
                turn.prompt, [turn.reply], self.tokenizer, switches_of(variant), self.options.max_length
            )
        except samples.Masked as masked:
            # The other formats' trainers bring their own template, so only the length counts.
            if self.name in USES_TEMPLATE or "OVER_LENGTH" in masked.args:
                raise
            return None
        return row if self.name in USES_TEMPLATE else None
