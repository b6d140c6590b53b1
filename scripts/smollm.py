"""Run a real model through the gateway, and check that Proctor's token counts equal the server's.

    python scripts/smollm.py            # the check
    python scripts/smollm.py --serve    # only serve the model, until Ctrl-C

The model is SmolLM2-135M-Instruct on llama.cpp. It is too small to call a tool, and solves nothing.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
from local_model import DIRECT, LocalModel, serve_or_check

import proctor

MODEL = LocalModel("HuggingFaceTB/SmolLM2-135M-Instruct", "llama", "smollm", quantized=False)


def counted(url: str) -> np.ndarray:
    """Return the server's counts of prompt tokens, without cached ones, and of output tokens."""
    with DIRECT.open(f"{url}/metrics", timeout=60) as page:
        metrics = dict(line.split() for line in page.read().decode().splitlines() if line.startswith("llamacpp:"))
    return np.array(
        [float(metrics[f"llamacpp:{name}_total"]) for name in ("prompt_tokens", "tokens_predicted")], dtype=int
    )


def check(url: str, folder: Path) -> bool:
    task = Path(proctor.__file__).parent / "starter/fix-py-last-page"
    shutil.copytree(task, folder / "suite" / task.name)
    os.environ |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none"}
    agree = True
    for stream in (False, True):
        before = counted(url)
        settings = {"stream": stream, "temperature": 0, "max_output_tokens": 40, "sandbox": "none"}
        (trial,) = proctor.run(
            folder / "suite", model="openai/smollm2", out=folder / f"run-{stream}", **settings
        ).trials
        fresh, output = counted(url) - before
        usage = trial.usage
        agree &= usage is not None and (usage.input, usage.output) == (fresh, output)
        print(f"{'streamed' if stream else 'plain'}: the trial {trial.status} ({trial.stop_reason})")
        print(f"  Proctor: {usage}\n  server:  input={fresh} output={output}")
    return agree


def main(url: str, folder: Path) -> None:
    if not check(url, folder):
        sys.exit("The counts differ.")
    print("The counts are equal. This model is too small to solve a task, so a failed trial is expected.")


if __name__ == "__main__":
    serve_or_check(MODEL, main, __doc__)
