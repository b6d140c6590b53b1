"""A noisy scripted agent and a scripted reflector, for `proctor optimize`."""

import random
import re
from collections import Counter

from support.model import Say
from support.suites import write_files

MARK = "SIGNED-OFF"
EXPERIMENT = f"""
suite = "tasks"
model = "openai/agent"
instructions = "AGENTS.md"
price = {{ input = 1.0, output = 1.0 }}

[[grade]]
type = "behaviour"
name = "house style"
reply = "{MARK}"
"""


def write_project(folder, tasks, experiment=EXPERIMENT, files=None):
    own = {"input/notes.txt": "Notes.\n", "task.toml": '[[grade]]\ntype = "behaviour"\nunchanged = "notes.txt"\n'}
    for number in range(tasks):
        write_files(folder / f"tasks/t{number:02}", own | {"prompt.md": f"Answer ticket-{number:02}.\n"})
    write_files(folder, {"experiment.toml": experiment, "AGENTS.md": "Be brief.\n"} | (files or {}))


def present_text(prompt):
    return re.search(r"(`{4,})\n(.*?)\n\1", prompt, re.DOTALL)[2]


class World:
    """A script for both models. `kind` is planted, nothing or memorising."""

    rule = f"End each reply with {MARK}."

    def __init__(self, kind, seed=0):
        self.kind, self.seed = kind, seed
        self.prompts = []
        self._met = Counter()

    def __call__(self, request):
        text = "\n".join(str(message["content"]) for message in request["messages"])
        return self._reflect(text) if request["model"] == "reflector" else self._work(text)

    def _work(self, text):
        *named, ticket = re.findall(r"ticket-\d+", text)
        chance = random.Random(f"{self.seed} {ticket}").uniform(0.1, 0.6)
        if self.kind == "planted" and self.rule in text:
            chance = 0.9
        if self.kind == "memorising" and ticket in named:
            chance = 1
        self._met[text] += 1
        luck = random.Random(f"{self.seed} {self._met[text]} {text}").random()
        return Say(f"Done. {MARK}" if luck < chance else "Done.")

    def _reflect(self, prompt):
        self.prompts.append(prompt)
        text, wanted = present_text(prompt), re.search(r"Failed check: house style.*?([A-Z]+-[A-Z]+)", prompt)
        addition = f"Take care, for reason {random.Random(prompt).randrange(10**6)}."
        if self.kind == "planted" and wanted and wanted[1] not in text:
            addition = f"End each reply with {wanted[1]}."
        if self.kind == "memorising":
            addition = "Remember " + ", ".join(sorted(set(re.findall(r"Answer (ticket-\d+)", prompt)))) + "."
        return Say(
            f"A first thought:\n```\nNot this.\n```\nThe new text:\n```markdown\n{text}\n{addition}\n```\nThat is all."
        )
