"""What sft_step.py and dpo_step.py share: the model, the settings for one step on the CPU, and reading an export."""

import json

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ONE_STEP = {
    "max_steps": 1,
    "per_device_train_batch_size": 1,
    "use_cpu": True,
    "bf16": False,
    "disable_tqdm": True,
    "save_strategy": "no",
    "report_to": "none",
}


def read_json(path):
    return json.loads(path.read_bytes())


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
