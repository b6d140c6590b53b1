"""A student and a teacher on one scripted server, and a tokenizer whose counts are plain to see."""

import json
from pathlib import Path

from support.model import FIX, Say, call, in_turn
from support.suites import write_files

TEMPLATE = (Path(__file__).parents[2] / "examples/takeover/tools.jinja").read_text()
PAIR = ("--model", "openai/student", "--teacher", "openai/teacher")
NO_LIMIT = ("--prefix-limit", "0")
LOOK = call("read", path="calc.py")


def school(student=(LOOK, LOOK, LOOK), teacher=(FIX,)):
    """A script in which each model gives its replies in order, for one trial at a time."""
    learner, left = in_turn(*student), []

    def script(request):
        if request["model"] != "teacher":
            left[:] = teacher
            return learner(request)
        return left.pop(0) if left else Say("Mended.")

    return script


def write_tokenizer(folder, template=TEMPLATE):
    """One token for each byte, whose id is that byte. A line end before "M" would merge with it, into id 256."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    letters = {byte: chr(byte) for byte in shown} | {byte: chr(256 + n) for n, byte in enumerate(hidden)}
    vocabulary = {letter: byte for byte, letter in letters.items()} | {letters[10] + "M": 256}
    by_byte = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    tokenizer = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [],
        "pre_tokenizer": by_byte,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [f"{letters[10]} M"]},
    }
    config = {"chat_template": template, "eos_token": {"content": "<end>"}}
    return write_files(folder, {"tokenizer.json": json.dumps(tokenizer), "tokenizer_config.json": json.dumps(config)})


def receipt(folder, name):
    (path,) = Path(folder).glob(f"trials/*/*/0/attempt-1/{name}")
    return read_lines(path) if path.suffix == ".jsonl" else json.loads(path.read_bytes())


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]
