"""Have TRL's SFTTrainer take one step on a `trl` export, on the CPU, and check where its loss falls.

    python scripts/sft_step.py EXPORT_FOLDER [MODEL]

It needs torch and trl, and not Proctor.
"""

import sys
import tempfile
from pathlib import Path

import torch
from datasets import load_dataset
from trainers import MODEL, ONE_STEP, read_json, read_lines
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

NO_LOSS = -100


def check_labels(trainer, export):
    """Exit unless the trainer's collator labels exactly the reply of each turn, and the student wrote none of them."""
    turns = {turn["sample_id"]: turn for turn in read_lines(export / "turns.jsonl")}
    for row, prepared in zip(read_lines(export / "train.jsonl"), trainer.train_dataset, strict=True):
        labels, turn = trainer.data_collator([prepared])["labels"][0].tolist(), turns[row["sample_id"]]
        taught = trainer.processing_class.decode([label for label in labels if label != NO_LOSS])
        print(f"{turn['author'] or 'model'}: {len(labels) - labels.count(NO_LOSS)} of {len(labels)} tokens: {taught!r}")
        if (
            turn["author"] == "student"
            or labels != [NO_LOSS] * row["prompt_tokens"] + row["input_ids"][row["prompt_tokens"] :]
        ):
            sys.exit(f"{row['sample_id']}: the loss does not fall on the teacher's reply alone")


def main(export, name=MODEL):
    export = Path(export)
    if not read_json(export / "card.json")["tokens"]:
        sys.exit(f"{export} has no tokenised rows. Export with --set tokenizer={name}, and see its README.md.")
    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    watched = list(model.parameters())[-1]
    before = watched.detach().clone()
    with tempfile.TemporaryDirectory() as scratch:
        config = SFTConfig(output_dir=scratch, **ONE_STEP, **read_json(export / "trl.json"))
        data = load_dataset("json", data_files=str(export / "train.jsonl"), split="train", cache_dir=scratch)
        trainer = SFTTrainer(model, config, train_dataset=data, processing_class=AutoTokenizer.from_pretrained(name))
        check_labels(trainer, export)
        loss = trainer.train().training_loss
    if torch.equal(before, watched):
        sys.exit("the step changed no weight")
    print(f"One step taken, with a loss of {loss:.3f}; the weights changed.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
