"""Small NatureBench packages."""

import json
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples" / "scored"


def entry(instance="a", value="0.8", direction="higher_is_better", name="F1"):
    metric = {"name": name, "is_primary": True, "metric_direction": direction, "sota_score": value}
    return {"dataset_name": instance, "metrics": [{"name": "other", "sota_score": 5}, metric]}


def write_package(folder, entries=None, files=None):
    """A file whose content is None is left out."""
    contents = {
        "metadata.json": json.dumps({"performance_entries": [entry()] if entries is None else entries}),
        "problem/README.md": "Predict y.",
        "problem/data_description.md": "One column.",
        "problem/data/a/x.csv": "1\n",
        "evaluation/evaluator.py": "def run_evaluation():\n    return {}\n",
    }
    for name, content in (contents | (files or {})).items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content)
    return folder
