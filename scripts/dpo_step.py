"""Have TRL's DPOTrainer take one step on a `dpo` export, on the CPU, and check which tokens carry loss.

    python scripts/dpo_step.py EXPORT_FOLDER [MODEL]

It needs torch and trl, and not Proctor.
"""

import math
import sys
import tempfile
from pathlib import Path

import torch
from datasets import load_dataset
from trainers import MODEL, ONE_STEP, read_json, read_lines
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer


def rendered(tokenizer, row, messages, **more):
    settings = {"tools": row["tools"] or None, "tokenize": False, **row["chat_template_kwargs"], **more}
    return tokenizer.apply_chat_template(row["prompt"] + messages, **settings)


def check_masks(trainer, export):
    """Exit unless the trainer's collator masks the whole prompt, and puts loss on exactly the reply in the file."""
    tokenizer, may_hold_results = trainer.processing_class, read_json(export / "card.json")["options"]["multi_turn"]
    for row, prepared in zip(read_lines(export / "train.jsonl"), trainer.train_dataset, strict=True):
        batch, prompt = trainer.data_collator([prepared]), rendered(tokenizer, row, [], add_generation_prompt=True)
        for side, ids, seen, mask in zip(
            ("chosen", "rejected"), batch["input_ids"], batch["attention_mask"], batch["completion_mask"], strict=True
        ):
            context, taught = (tokenizer.decode(ids[(seen == 1) & (mask == flag)]) for flag in (0, 1))
            results = sum(message["role"] != "assistant" for message in row[side])
            size = f"{int(mask.sum())} of {int(seen.sum())} tokens, {results} tool results"
            print(f"{row['origin']}, {side}: {size}: {taught[:200]!r}")
            if (context, context + taught) != (prompt, rendered(tokenizer, row, row[side])):
                sys.exit(f"{row[side + '_id']}: the loss does not fall on the {side} reply alone")
            if results and not may_hold_results:
                sys.exit(f"{row[side + '_id']}: a tool result carries loss")


def main(export, name=MODEL):
    export = Path(export)
    if not read_json(export / "card.json")["rows"]:
        sys.exit(f"{export} has no pairs. Its README.md says why.")
    torch.set_num_threads(1)
    model, reference = (AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32) for _ in range(2))
    with tempfile.TemporaryDirectory() as scratch:
        config = DPOConfig(output_dir=scratch, learning_rate=1e-5, **ONE_STEP, **read_json(export / "dpo.json"))
        file = str(export / "train.jsonl")
        data = load_dataset("json", data_files=file, split="train", chunksize=1 << 30, cache_dir=scratch)
        tokenizer = AutoTokenizer.from_pretrained(name)
        trainer = DPOTrainer(model, reference, config, train_dataset=data, processing_class=tokenizer)
        check_masks(trainer, export)
        loss = trainer.train().training_loss
    # Until its first step the model is its own reference, which fixes the loss.
    if not math.isclose(loss, math.log(2), abs_tol=0.01):
        sys.exit(f"the first loss is {loss}, and not ln 2")
    if all(map(torch.equal, model.parameters(), reference.parameters())):
        sys.exit("the step changed no weight")
    print(f"One step taken, with a loss of {loss:.3f}; the weights changed.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
