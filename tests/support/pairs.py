"""Runs that give preference pairs. `python -m support.pairs FOLDER` makes those of scripts/train-step.sh."""

import sys
from itertools import cycle
from pathlib import Path

from support import clis
from support.cli import Proctor
from support.model import FIX, Say, ScriptedModel, call, in_turn
from support.suites import write_files, write_suite
from support.takeover import LOOK

MODELS = {"claude-code": "anthropic/claude-sonnet-4-6", "codex": "openai/gpt-5.5"}
_EXPERIMENT = """
suite = "suite"
variants = [
  { name = "good", model = "openai/good" },
  { name = "bad", model = "openai/bad" },
  { name = "taught", model = "openai/student", teacher = "openai/teacher", triggers = "no_change", prefix_limit = 0 },
]
"""


def pass_and_fail(proctor, agent, *flags):
    look = call("Read", file_path="calc.py") if agent == "claude-code" else clis.shell(agent, "cat calc.py")
    second = cycle([clis.edit(agent), clis.shell(agent, "true")])

    def script(request):
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        return look if turn == 0 else next(second) if turn == 1 else Say("Done.")

    flags = (*clis.flags(agent), "--model", MODELS[agent], "--repeats", 2, "--out", "out", *flags)
    with ScriptedModel(script) as model, clis.Offline(model) as offline:
        proctor("run", write_suite(proctor.folder / "suite"), *flags, env=model.env, prefix=offline.prefix)
    return proctor.folder / "out"


def builtin_pairs(proctor):
    """A model that passes, one that fails, and a student that gives up before a teacher."""
    wrong = call("write", path="calc.py", content="add = max\n")
    plots = {"good": [LOOK, FIX], "bad": [LOOK, wrong], "student": [Say("It looks fine.")], "teacher": [FIX]}
    write_files(proctor.folder, {"pairs.toml": _EXPERIMENT})
    write_suite(proctor.folder / "suite")
    with ScriptedModel(lambda request: in_turn(*plots[request["model"]])(request)) as model:
        proctor("run", "pairs.toml", "--out", "out", env=model.env)


if __name__ == "__main__":
    folders = [Path(sys.argv[1], name) for name in ("builtin", "claude-code")]
    for folder in folders:
        folder.mkdir()
    builtin_pairs(Proctor(folders[0]))
    # Its full prompt is longer than SmolLM2's context.
    pass_and_fail(Proctor(folders[1]), "claude-code", "--set", "bare=true")
