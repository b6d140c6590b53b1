import json
import os
import subprocess

import pytest

from support import needs
from support.model import FIX, Fail, Say, in_turn

VALIDATE = """
import sys
from harbor.utils.trajectory_validator import TrajectoryValidator
for path in sys.argv[1:]:
    validator = TrajectoryValidator()
    print("valid" if validator.validate(path) else validator.get_errors())
"""


@pytest.fixture
def exported(proctor, model, suite):
    """The trajectories of a model that stumbles and then solves, of one that is down, and of no model."""
    works = in_turn(Say("Looking.", [("read", "{not json"), ("read", '{"path": NaN}')]), FIX)
    model.script = lambda request: Fail(400) if request["model"] == "down" else works(request)
    agents = ("--agent", "builtin", "--agent", "oracle", "--model", "openai/m", "--model", "openai/down")
    proctor("run", suite, "--out", "out", "--retries", 0, *agents, expect=None)
    proctor("export", "out", "--format", "atif", "--out", "atif")
    return sorted((proctor.folder / "atif").rglob("trajectory.json"))


def test_a_trajectory_holds_the_conversation_once_and_the_providers_tokens(exported, model, proctor):
    down, solved, oracle = (json.loads(path.read_text()) for path in exported)
    assert [step["source"] for step in solved["steps"]] == ["system", "user", "agent", "agent", "agent"]
    stumble, fix = solved["steps"][2:4]
    assert stumble["tool_calls"][0]["extra"] == {"raw_arguments": "{not json"}
    assert fix["observation"]["results"][0]["source_call_id"] == fix["tool_calls"][0]["tool_call_id"]
    totals = solved["final_metrics"]
    assert totals["total_prompt_tokens"] == model.tokens["input"] + model.tokens["cache_read"]
    assert totals["total_cached_tokens"] == model.tokens["cache_read"] and "total_cost_usd" not in totals
    assert down["steps"][-1]["extra"]["error"] and oracle["extra"]["status"] == "passed"
    assert "not empty" in proctor("export", "out", "--format", "atif", "--out", "atif", expect=2).stderr


def test_harbors_own_validator_accepts_them(exported, tmp_path):
    python = os.environ.get("PROCTOR_HARBOR_PYTHON")
    needs.unless(None if python else "Harbor is not installed: source .ci/setup/harbor.sh")
    wrong = tmp_path / "wrong.json"
    wrong.write_text(json.dumps(json.loads(exported[0].read_text()) | {"unknown": 1}))
    line = [needs.program("unshare"), "--map-root-user", "--net", python, "-c", VALIDATE, *exported, wrong]
    env = {"HOME": str(tmp_path / "home"), "HARBOR_TELEMETRY": "0"}
    *ours, control = subprocess.run(line, env=env, capture_output=True, text=True, check=True).stdout.splitlines()
    assert ours == ["valid"] * 3 and "unknown" in control
