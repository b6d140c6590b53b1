"""Check the student's prefix count against llama.cpp's prompt_tokens, and against transformers.

    python scripts/prefix_check.py PYTHON

PYTHON is an interpreter that has transformers, such as that of the environment which train-step.sh makes.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import smollm
from local_model import serving

import proctor
from proctor.store.directory import RunDirectory
from proctor.takeover.view import view_of, with_parsed_arguments

ROOT = Path(__file__).parent.parent
SUITE = ROOT / "src/proctor/starter"
COUNT = """
import json, sys
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
for view in json.load(sys.stdin):
    encoded = tokenizer.apply_chat_template(view["messages"], tools=view["tools"], add_generation_prompt=True)
    print(len(encoded["input_ids"]))
"""


def counted_calls(out, **settings):
    """Make a P3 run, and yield each model call with the prefix count in its receipt."""
    proctor.run(SUITE, out=out, takeover="P3", jobs=1, **settings)
    directory = RunDirectory(out)
    for record in directory.records():
        folder = directory.attempt(record.key, 1)
        rows = (folder.path / "takeover-evaluations.jsonl").read_bytes().splitlines()
        yield from zip(folder.transcript().calls, (json.loads(row)["prefix_tokens"] for row in rows), strict=True)


def against_llama_cpp(scratch):
    with serving(smollm.MODEL) as url:
        settings = {"providers": {"local": {"base_url": f"{url}/v1"}}, "tasks": ["fix-*"], "max_output_tokens": 8}
        calls = counted_calls(scratch / "served", model="local/smollm2", tokenizer=smollm.MODEL.folder, **settings)
        return [(ours, call.spend.usage.total - call.spend.usage.output) for call, ours in calls]


def against_transformers(scratch, python):
    folder = shutil.copytree(
        smollm.MODEL.folder, scratch / "tools", ignore=shutil.ignore_patterns("*.safetensors", "*.gguf")
    )
    shutil.copy(ROOT / "examples/takeover/tools.jinja", folder / "chat_template.jinja")
    calls = list(counted_calls(scratch / "simulated", model="sim/sloppy", tokenizer=folder))
    views = [view_of(call.messages, call.tools) for call, _ in calls]
    given = json.dumps([view | {"messages": list(map(with_parsed_arguments, view["messages"]))} for view in views])
    theirs = subprocess.run([python, "-c", COUNT, folder], input=given, stdout=subprocess.PIPE, text=True, check=True)
    return [(ours, int(count)) for (_, ours), count in zip(calls, theirs.stdout.split(), strict=True)]


def main(python):
    with tempfile.TemporaryDirectory() as scratch:
        results = {"llama.cpp": against_llama_cpp(Path(scratch))}
        results["transformers"] = against_transformers(Path(scratch), python)
    for peer, pairs in results.items():
        unequal, sizes = [pair for pair in pairs if pair[0] != pair[1]], [ours for ours, _ in pairs]
        print(f"{peer}: {len(pairs) - len(unequal)} of {len(pairs)} equal, from {min(sizes)} to {max(sizes)} tokens")
        if unequal:
            sys.exit(f"Proctor's count and theirs: {unequal}")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
