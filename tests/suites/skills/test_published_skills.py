import json
import re

import proctor

from support import needs
from support.model import Say, call


def test_every_published_skill_runs_from_end_to_end(models, tmp_path):
    folder = needs.sample("skills")
    written = [json.loads(file.read_text()) for file in folder.rglob("evals.json")]
    cases = [case for found in written for case in (found["evals"] if isinstance(found, dict) else found)]
    assertions = sum(len(case["assertions"]) for case in cases)
    scripted = models.judge

    def judge(request):
        verdicts = json.loads(scripted(request).text)["assertions"]
        passed = "LOADED" in request["messages"][1]["content"]
        return Say(json.dumps({"assertions": [verdict | {"passed": passed} for verdict in verdicts]}))

    models.agent, models.judge = loads_any_skill, judge
    report = proctor.run(folder, out=tmp_path / "run", **models.settings).report

    assert [(v.name, v.passed, v.failed) for v in report.variants] == [
        ("with_skill", len(cases), 0),
        ("without_skill", 0, len(cases)),
    ]
    assert [gain.difference for gain in report.skills.gains_by_skill] == [1] * len(written)
    proctor.export(tmp_path / "run", "skill-benchmark", tmp_path / "benchmark.json")
    runs = json.loads((tmp_path / "benchmark.json").read_text())["runs"]
    assert sum(run["result"]["passed"] for run in runs) == assertions
    asked = "".join(models.asked("agent"))
    assert not any(json.dumps(case["trap"])[1:-1] in asked for case in cases if case.get("trap"))


def loads_any_skill(request):
    messages = request["messages"]
    if len(messages) > 2:
        return Say("LOADED" if "description:" in messages[-1]["content"] else "Not found.")
    offered = re.search(r"\n- ([\w-]+): ", messages[0]["content"])
    return call("skill", name=offered[1]) if offered else Say("Plain.")
