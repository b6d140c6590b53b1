"""mini-swe-agent, with its stock configuration."""

import json
from dataclasses import replace
from pathlib import PurePosixPath

from proctor.agents.base import Assignment
from proctor.agents.clis.base import Cli, Launch, LaunchContext, tools_of
from proctor.core.errors import Fault
from proctor.core.profile import Profile
from proctor.core.records import Stop
from proctor.core.values import Json
from proctor.sandboxes.base import Command

_PROFILE = Profile(tools=tools_of("shell", "bash"), error_pattern=r'\A\s*\{\s*"returncode": -?[1-9]')
_CONFIG = ".proctor/mini.yaml"
_TRAJECTORY = ".proctor/mini-trajectory.json"
_EARLIER = "PROCTOR_EARLIER_TRAJECTORY"
# It has no way to resume, so its saved messages are put back before its first step.
_RESUME = f"""
import json, os, runpy, sys
from minisweagent.agents.default import DefaultAgent
with open(os.environ.pop("{_EARLIER}")) as file:
    earlier = [message for message in json.load(file)["messages"] if message.get("role") != "exit"]
earlier += [
    dict(role="tool", tool_call_id=call["id"], content="The turn ended here.")
    for call in earlier[-1].get("tool_calls") or ()
]
step = DefaultAgent.step
def first_step(agent):
    DefaultAgent.step = step
    agent.messages = [*earlier, agent.model.format_message(role="user", content=agent.extra_template_vars["task"])]
    return step(agent)
DefaultAgent.step = first_step
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class MiniSweAgent(Cli):
    name = "mini-swe-agent"
    sessions = _TRAJECTORY
    takes_mcp_servers = False

    def own_profile(self) -> Profile:
        return _PROFILE

    def launch(self, context: LaunchContext) -> Launch:
        return Launch(
            arguments=[
                *("--model", f"openai/{self.model_name}", "--yolo", "--exit-immediately", "--cost-limit", "0"),
                *("--output", f"{context.home}/{_TRAJECTORY}", "-c", "mini.yaml", "-c", f"{context.home}/{_CONFIG}"),
                *self.options.arguments,
            ],
            variables={
                "OPENAI_API_BASE": f"{context.endpoint.url}/v1",
                "OPENAI_API_KEY": context.endpoint.token,
                "MSWEA_CONFIGURED": "true",
                "MSWEA_COST_TRACKING": "ignore_errors",
                "MSWEA_SILENT_STARTUP": "1",
                # The gateway has done the retrying.
                "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "2",
                "LITELLM_LOCAL_MODEL_COST_MAP": "True",
                "TYPER_STANDARD_TRACEBACK": "1",
                **({_EARLIER: context.session} if context.session else {}),
            },
            files={_CONFIG: _as_yaml({"run": {"task": context.prompt}})},
        )

    async def converse(self, assignment: Assignment, command: Command, stdin: str) -> Stop:
        if _EARLIER in command.variables:
            *python, _ = self.located(assignment.sandbox)
            if not python or not PurePosixPath(python[0]).name.startswith("python"):
                raise Fault(
                    "this mini-swe-agent cannot continue a conversation, as it is not a Python script. "
                    "Run `proctor agents install mini-swe-agent`."
                )
            command = replace(command, argv=[*python, "-c", _RESUME, *command.argv[len(python) :]])
        stop = await super().converse(assignment, command, stdin)
        if stop.reason != "finished":
            return stop
        # It exits with 0 when it gives up, too.
        trajectory = await assignment.sandbox.home.read(_TRAJECTORY)
        status = json.loads(trajectory)["info"]["exit_status"] if trajectory else "Submitted"
        return stop if status == "Submitted" else Stop(reason="crashed", detail=status)


def _as_yaml(config: Json) -> bytes:
    """Encode a configuration as YAML. JSON would not do, as YAML misreads its escapes for emoji."""
    import yaml

    return yaml.safe_dump(config).encode()
