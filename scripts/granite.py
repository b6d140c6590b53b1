"""Have a real model that calls tools solve three one-line tasks with the built-in agent.

    python scripts/granite.py            # the check
    python scripts/granite.py --serve    # only serve the model, until Ctrl-C

The model is granite-4.0-350m on llama.cpp, on one CPU thread.
"""

import os
import sys
from pathlib import Path

from local_model import LocalModel, serve_or_check

import proctor

MODEL = LocalModel("ibm-granite/granite-4.0-350m", "granite", "dbrx", quantized=True)
TASKS = {
    "port": ("server.py", 'HOST = "localhost"\nPORT = 8080\n', "8080", "9090"),
    "retries": ("client.ini", "[client]\nretries = 3\ntimeout = 60\n", "retries = 3", "retries = 5"),
    "colour": ("style.css", "h1 {\n  color: green;\n}\n", "green", "blue"),
}
"""The file, its text, and the old and the new value. The model edits without reading, so a prompt gives both."""


def write_suite(folder: Path) -> Path:
    for task, (name, text, old, new) in TASKS.items():
        prompt = f"In the file {name}, replace `{old}` with `{new}`.\n"
        files = {"prompt.md": prompt, f"input/{name}": text, f"expected/{name}": text.replace(old, new)}
        for path, content in files.items():
            (folder / task / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / task / path).write_text(content)
    return folder


def check(url: str, folder: Path) -> bool:
    os.environ |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none"}
    settings = {"temperature": 0, "max_output_tokens": 200, "max_turns": 6, "jobs": 1, "sandbox": "none"}
    run = proctor.run(
        write_suite(folder / "suite"), model=f"openai/{MODEL.folder.name}", out=folder / "run", **settings
    )
    for trial in run.trials:
        print(f"{trial.task}: {trial.status} ({trial.error or trial.stop_reason}), tool calls {trial.tool_calls}")
    return run.report.passed == len(TASKS)


def main(url: str, folder: Path) -> None:
    if not check(url, folder):
        sys.exit("Not every task passed.")


if __name__ == "__main__":
    serve_or_check(MODEL, main, __doc__)
