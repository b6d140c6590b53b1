"""Small skills with evals, and a scripted agent and judge for them."""

import json
import re

from support.model import Say, ScriptedModel, call
from support.suites import write_files

SKILL = "---\nname: {name}\ndescription: Use it for {name} work.\n---\nRULES-OF-{name}: say {words}.\n"


def write_skill(folder, evals=None, files=None, *, name="go-style", words="alpha beta"):
    own = {"SKILL.md": SKILL.format(name=name, words=words)}
    return write_files(folder, own | ({} if evals is None else {"evals/evals.json": json.dumps(evals)}) | (files or {}))


def case(number, *words, **more):
    return {"id": number, "prompt": f"Task {number}.", "assertions": [f"Says {word}" for word in words]} | more


def agent(request):
    """Loads a skill that it is offered unless the prompt is about the weather, and says the words in it."""
    messages = request["messages"]
    offered = re.search(r"\n- ([\w-]+): Use it", messages[0]["content"])
    if offered and len(messages) == 2 and "weather" not in messages[1]["content"]:
        return Say("I will load it first.", calls=call("skill", name=offered[1]).calls, reasoning="MY-THOUGHT")
    if taught := re.search(r"RULES-OF-(\S+): say (.*)\.", messages[-1]["content"]):
        return Say(f"plain {taught[2]}, by the {taught[1]} skill.")
    return Say("plain")


def judge(request):
    """Passes "Says X" if the final reply has X."""
    system, evidence = (message["content"] for message in request["messages"])
    reply = evidence.rpartition("final reply")[2]
    found = [
        {"number": int(number), "passed": text.split()[-1] in reply, "evidence": f"looked for {text.split()[-1]}"}
        for number, text in re.findall(r"^(\d+)\. (.*)", system, re.MULTILINE)
    ]
    return Say(json.dumps({"assertions": found}))


class Models(ScriptedModel):
    def __init__(self):
        super().__init__(lambda request: (self.judge if "judge" in request["model"] else self.agent)(request))
        self.agent, self.judge = agent, judge
        providers = {"local": {"base_url": self.url, "http_retries": 0}}
        self.settings = {"model": "local/agent", "judge_model": "local/judge", "providers": providers, "tools": "read"}

    def asked(self, name):
        return [json.dumps(request["messages"]) for request in self.requests if request["model"] == name]
