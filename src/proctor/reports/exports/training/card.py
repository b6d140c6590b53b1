"""The dataset card, which says what was kept and dropped, and the trainer settings that match the data."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from proctor.analysis.report import Report
from proctor.core.records import TrialKey
from proctor.core.text import count
from proctor.core.values import Json
from proctor.core.variant import Variant
from proctor.reports import markdown
from proctor.reports.blocks import Block, Heading, Paragraph, Table, Verbatim
from proctor.reports.exports.training.evaluation import EvaluationTasks
from proctor.reports.exports.training.files import CARD, README, TRAINER_SETTINGS, DatasetFiles
from proctor.reports.numbers import number, share
from proctor.takeover.admission import DROPS
from proctor.takeover.preferences import UNPAIRED
from proctor.takeover.turns import MASKS


@dataclass
class DatasetCard:
    format: str
    report: Report
    variants: Sequence[Variant]
    options: Json
    tokenizer: str | None
    tokenizer_files: Mapping[str, str]
    evaluation: EvaluationTasks
    trials: dict[TrialKey, str | None] = field(default_factory=dict)
    """Why each was dropped, or None."""
    masks: Counter[str | None] = field(default_factory=Counter)
    rows: int = 0
    lengths: list[int] = field(default_factory=list)
    supervised: int = 0

    def count_trial(self, key: TrialKey, objection: str | None) -> None:
        self.trials[key] = objection

    def count_turn(self, mask: str | None) -> None:
        self.masks[mask] += 1

    def count_row(self, tokenised: Sequence[Json]) -> None:
        """Count a row, with the token ids of each sequence that a trainer makes of it."""
        self.rows += 1
        for sequence in tokenised:
            self.lengths.append(len(sequence["input_ids"]))
            self.supervised += sequence["response_tokens"]

    def write(self, files: DatasetFiles) -> None:
        name, settings = TRAINER_SETTINGS[self.format], self._trainer_settings(files.data.name)
        texts = {
            name: _as_text(settings),
            CARD: _as_text(self._summary()),
            README: markdown.render(self._blocks(files.beside(name).name, settings)),
        }
        for file, text in texts.items():
            files.beside(file).write_bytes(text.encode())

    def sentence(self, files: DatasetFiles) -> str:
        dropped = Counter(self.trials.values())
        kept = dropped.pop(None, 0)
        losses = dropped + Counter({mask: n for mask, n in self.masks.items() if mask not in (None, "STUDENT_TURN")})
        reasons = ", ".join(f"{reason} {times:,}" for reason, times in losses.most_common())
        sources = f"{count(self.masks[None], 'trained turn')} from {kept:,} of {count(len(self.trials), 'trial')}"
        left_out = f" Left out: {reasons}." if reasons else ""
        written = f"Wrote {count(self.rows, 'row')} to {files.data}: {sources}.{left_out}"
        return " ".join([written, *self.evaluation.notes, f"See {files.beside(README).name}."])

    def _summary(self) -> Json:
        tokens = {
            "total": sum(self.lengths),
            "supervised": self.supervised,
            "longest_row": max(self.lengths, default=0),
        }
        return {
            "format": self.format,
            "run": self.report.run,
            "suite": self.report.suite,
            "simulated": any(variant.simulated for variant in self.variants),
            "options": self.options,
            "tokenizer": self.tokenizer,
            "tokenizer_files": self.tokenizer_files,
            "rows": self.rows,
            "tokens": tokens if self.lengths else None,
            "trained_turns": self.masks[None],
            "masked_turns": {mask: self.masks[mask] for mask in MASKS if self.masks[mask]},
            "kept": [key._asdict() for key, reason in sorted(self.trials.items()) if not reason],
            "dropped": [key._asdict() | {"reason": reason} for key, reason in sorted(self.trials.items()) if reason],
            "evaluation_tasks": [overlap.model_dump(mode="json") for overlap in self.evaluation.overlaps],
        }

    def _blocks(self, settings_file: str, settings: Json) -> Iterator[Block]:
        yield Heading(f"Training data from {self.report.suite}", 1)
        made = f"{count(self.rows, 'row')} in the {self.format} format, from the Proctor run {self.report.run}."
        total = sum(self.lengths)
        sizes = f" They hold {count(total, 'token')}, and {share(self.supervised, total)} carry loss." if total else ""
        yield Paragraph(made + sizes + " card.json lists each trial, and turns.jsonl each turn.")
        yield from (Paragraph(note, warning=True) for note in self.report.notes)
        if not self.tokenizer:
            yield Paragraph("No tokenizer was given, so no row's length was checked.", warning=True)
        if self.options.get("multi_turn"):
            yield Paragraph(_MULTI_TURN, warning=True)
        models = [(v.name, v.agent, " then ".join(model.ref for model in v.models)) for v in self.variants]
        yield Table(("Variant", "Agent", "Models"), models, labels=3)
        yield from _outcomes("Trials", Counter(self.trials.values()), "kept", DROPS | UNPAIRED | MASKS)
        yield from _outcomes("Turns of the kept trials", self.masks, "trained", MASKS)
        yield Heading("Evaluation tasks")
        yield Paragraph(" ".join(self.evaluation.notes) or "None was left out, as no --exclude-suite was given.")
        if overlaps := [(o.task, o.evaluation_task, o.same) for o in self.evaluation.overlaps]:
            yield Table(("Left out", "Evaluation task", "Has the same"), overlaps, labels=3)
        yield Heading("Trainer settings")
        yield Paragraph(f"They are in {settings_file}. {_ADVICE[self.format]}")
        yield Verbatim(_as_text(settings))

    def _trainer_settings(self, data: str) -> Json:
        """Return the trainer's settings, with a length that fits the longest row.

        Every trainer's default length is far below a student's prefix, and would cut the teacher's turn off.
        """
        length = max(self.lengths, default=self.options["max_length"])
        if self.format == "dpo":
            # TRL tokenises these rows itself, and may count a little differently.
            return {"max_length": None}
        if self.format == "trl":
            return {"max_length": length, "completion_only_loss": not self.lengths, "assistant_only_loss": False}
        if self.format == "axolotl":
            flagged = {
                "type": "chat_template",
                "message_field_training": "train",
                "roles_to_train": [],
                "train_on_eos": "turn",
            }
            dataset = {"path": data, "ds_type": "json", **({"type": None} if self.lengths else flagged)}
            # JSON is YAML too.
            return {"datasets": [dataset], "sequence_len": length, "train_on_inputs": False}
        if self.format == "sharegpt":
            columns = {"messages": "conversations", "system": "system", "tools": "tools"}
            return {"proctor": {"file_name": data, "formatting": "sharegpt", "columns": columns}}
        return {"method": {"type": "supervised"}}


_MULTI_TURN = (
    "With multi_turn, both sides hold tool results. TRL's DPOTrainer puts loss on every token after the prompt, "
    "so mask the messages that are not the assistant's, or the model also learns to prefer some tool output."
)
_ADVICE = {
    "dpo": (
        "Pass them to DPOConfig. With its default max_length, TRL would cut replies off and drop long prompts. "
        "Give load_dataset a chunksize above the file's size, or it takes the rows' shape from the first 10 MB."
    ),
    "openai": "Upload the data with the purpose fine-tune. The format has no field for reasoning.",
    "trl": "Pass them to SFTConfig. With assistant_only_loss, TRL would train the student's turns too.",
    "axolotl": "Merge them into your configuration. Axolotl ignores a message's flag without message_field_training.",
    "sharegpt": (
        "In LLaMA-Factory, also set dataset: proctor, mask_history: true, and a cutoff_len above the longest row. "
        "Without mask_history, the student's turns are trained too."
    ),
}


def _outcomes(title: str, counts: Counter[str | None], good: str, reasons: Mapping[str, str]) -> Iterator[Block]:
    yield Heading(title)
    rows = [(reason, why, number(counts[reason])) for reason, why in reasons.items() if counts[reason]]
    yield Table(("Outcome", "Why", "Count"), [(good, "", number(counts[None])), *rows], labels=2)


def _as_text(content: Json) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"
