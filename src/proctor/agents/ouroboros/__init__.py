"""Ouroboros, from the user's own checkout, through its task API."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path

from proctor.agents import programs
from proctor.agents.base import Assignment
from proctor.agents.clis.base import tools_of
from proctor.agents.external import ExternalAgent, ExternalOptions, MountSettings
from proctor.agents.processes import JsonLines, logged
from proctor.agents.programs import Program
from proctor.core.errors import BadInput, Fault
from proctor.core.journal import CAVEAT
from proctor.core.profile import Profile, ToolProfile
from proctor.core.records import Stop
from proctor.core.trees import Blob
from proctor.core.values import Json, Texts, UserPath
from proctor.core.variant import Variant
from proctor.sandboxes.base import Command

_FOLDER = ".proctor/ouroboros"
_CHECKOUT_AT = "/opt/proctor/ouroboros"
_WEB_TOOLS = "web_search browse_page browser_action youtube_transcript"
_OTHER_TOOLS = """claude_code_edit start_service stop_service service_status service_logs verify_and_record
    schedule_subagent wait_task wait_tasks get_task_result peek_task cancel_task discard_child_result
    analyze_screenshot vlm_query view_image ocr_pdf extract_video_frames advisory_review task_acceptance_review
    request_deep_self_review plan_task vcs_status vcs_diff"""
_PROFILE = Profile(
    tools={
        "read_file": ToolProfile(kind="read"),
        "write_file": ToolProfile(kind="write"),
        "edit_text": ToolProfile(
            kind="edit", style="replace", arguments={"old_text": "old_str", "new_text": "new_str"}
        ),
        "apply_patch": ToolProfile(kind="edit", style="apply_patch"),
        "edit_batch": ToolProfile(kind="edit"),
        **tools_of("search", "list_files search_code query_code"),
        **tools_of("shell", "run_command run_script"),
        **tools_of("other", f"{_WEB_TOOLS} {_OTHER_TOOLS}"),
    },
    # The warning sign also opens its notices about calls that worked.
    error_pattern=r"\A⚠️ (?!\w*AUTO_CORRECTED)(TOOL_|SHELL_|RUN_SCRIPT_|WORKSPACE_|WRITE_|EDIT_|NOT_FOUND|Unknown tool"
    r"|.*_(BLOCKED|ERROR|FAILED|UNAVAILABLE|VIOLATION))",
)
_MODEL_SLOTS = ("MODEL", "MODEL_LIGHT", "MODEL_FALLBACKS", "MODEL_DEEP_SELF_REVIEW", "REVIEW_MODELS")
_SETTINGS = {
    # As in its own benchmark.
    "OUROBOROS_RUNTIME_MODE": "advanced",
    "OUROBOROS_POST_TASK_EVOLUTION": "false",
    "OUROBOROS_TASK_REVIEW_MODE": "off",
    "OUROBOROS_SAFETY_MODE": "off",
    # One for the task and one for a sub-agent.
    "OUROBOROS_MAX_WORKERS": "2",
    # As in its own Terminal-Bench adapter. A forked worker has hung before its first call.
    "OUROBOROS_WORKER_START_METHOD": "spawn",
    # The gateway keeps the limits.
    "TOTAL_BUDGET": "1000000",
    "OUROBOROS_PER_TASK_COST_USD": "1000000",
    # It would measure the context window by paying for a huge prompt.
    "OUROBOROS_GENERATIVE_PROBE": "0",
    # It runs pip as it starts, which would leave a refused contact in every record.
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}


class OuroborosOptions(ExternalOptions):
    checkout: UserPath | None = None
    """The clone of Ouroboros to run. It is copied and hashed, without `.venv` and `devtools/benchmarks`."""
    checkout_exclude: Texts = ()
    """Patterns of further files to leave out of that copy."""
    python: str = ".venv/bin/python"
    """The interpreter that has its dependencies: an absolute path, or one within the clone. Links are not followed."""
    disabled_tools: Texts = ()
    """Tools that Ouroboros withholds from the model."""
    base_disabled_tools: Texts = ()
    """Further withheld tools. Set these once for an experiment, and `disabled_tools` for each variant."""
    web: bool = False
    """Leave its four web tools on."""


class Ouroboros(ExternalAgent):
    Options = OuroborosOptions
    options: OuroborosOptions
    takes_tools = True

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        if not self.options.checkout:
            raise BadInput("ouroboros runs from your own clone. Name it with --set checkout=FOLDER.")
        if self.options.executable:
            raise BadInput("ouroboros takes no executable. Set checkout, and python for its interpreter.")
        self._checkout = self.options.checkout
        self._disabled = (*self.options.base_disabled_tools, *self.options.disabled_tools)
        self.require_known((*(variant.tools or ()), *self._disabled))
        self._last_event: Json = {}

    def own_profile(self) -> Profile:
        return _PROFILE

    def own_mounts(self) -> Iterator[MountSettings]:
        # Its benchmarks hold their answers.
        exclude = ("devtools/benchmarks", ".venv", *self.options.checkout_exclude)
        yield MountSettings(source=self._checkout, target=_CHECKOUT_AT, exclude=exclude)

    def own_program(self, *, in_container: bool) -> Program:
        python = Program(("python3",), ()) if in_container else programs.from_interpreter(self._python)
        return Program((*python.argv, Path(_CHECKOUT_AT)), python.mounts)

    @property
    def _python(self) -> Path:
        return self._checkout / Path(self.options.python).expanduser()

    def facts(self) -> dict[str, str]:
        if not (self._checkout / "server.py").is_file():
            raise BadInput(f"{self._checkout} has no server.py. Set checkout to a clone of Ouroboros.")
        if not self._python.is_file():
            raise BadInput(f"{self._python} does not exist. Run `uv sync` in the checkout, or set python.")
        version = self._checkout / "VERSION"
        said = version.read_text("utf-8-sig", "replace").strip() if version.is_file() else "unknown"
        return {"source": "checkout", "version": said, **super().facts()}

    def describe(self) -> str:
        return f"ouroboros {self.variant.facts.get('version')} ({self._checkout / 'server.py'})"

    async def prepare(self, assignment: Assignment) -> None:
        """Start the Ouroboros server, while the agent's clock is stopped."""
        sandbox, ready = assignment.sandbox, asyncio.Event()
        if assignment.continues:
            assignment.gateway.note(CAVEAT, {"text": "ouroboros cannot resume a conversation, so it began a new one."})
        files = {
            "driver.py": Path(__file__).with_name("driver.py").read_bytes(),
            "settings.json": json.dumps(await self._settings(assignment)).encode(),
        }
        await sandbox.home.write_many((f"{_FOLDER}/{name}", Blob(data)) for name, data in files.items())
        python, checkout = self.located(sandbox)
        command = Command([python, "-I", f"{sandbox.home.path}/{_FOLDER}/driver.py", checkout], self.options.variables)

        def on_event(event: Json) -> None:
            self._last_event = event
            ready.set()

        async with AsyncExitStack() as stack:
            self._running = await stack.enter_async_context(logged(assignment, command, JsonLines(on_event).write))
            await self._running.until(ready.wait())
            if not ready.is_set():
                raise Fault(f"ouroboros did not start: {(await self._running.finish()).detail}", retry=False)
            self._until_done = stack.pop_all()

    async def work(self, assignment: Assignment) -> Stop:
        disabled = sorted({*self._disabled, *(() if self.options.web else _WEB_TOOLS.split())})
        task = {"description": assignment.prompt, "disabled_tools": disabled}
        return await self.checked(self._run_task(task), assignment)

    async def _run_task(self, task: Json) -> Stop:
        async with self._until_done:
            stop = await self._running.finish(json.dumps(task).encode())
        if stop.reason == "finished" and (status := self._last_event.get("status")) != "completed":
            stop = Stop(reason="crashed", detail=f"its task ended as {status}: {self._last_event.get('result')!s:.500}")
        return stop

    async def _settings(self, assignment: Assignment) -> dict[str, str]:
        endpoint, model = await assignment.endpoint(), self.variant.model
        assert model
        return {
            **_SETTINGS,
            **{f"OUROBOROS_{slot}": f"openai-compatible::{model.name}" for slot in _MODEL_SLOTS},
            "OPENAI_COMPATIBLE_BASE_URL": f"{endpoint.url}/v1",
            "OPENAI_COMPATIBLE_API_KEY": endpoint.token,
            **self.options.variables,
        }
