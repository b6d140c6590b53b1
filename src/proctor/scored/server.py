"""The score service alone, for a runner that is not Proctor. Its state is on disk, so a restart loses nothing."""

import asyncio
import hashlib
import json
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from pydantic import ConfigDict, Field

from proctor.core.clock import Clock
from proctor.core.errors import BadInput, ProctorError
from proctor.core.resources import Resources
from proctor.core.scored import Submission
from proctor.core.tokens import token_in
from proctor.core.trees import Tree
from proctor.core.userfiles import read_json, validate
from proctor.core.values import Duration, Settings, UserPath, Value, now
from proctor.sandboxes import SANDBOXES
from proctor.sandboxes.scratch import scratch_folder
from proctor.scored import routes
from proctor.scored.evaluator import Evaluator, sandbox_for
from proctor.scored.mapping import EnvironmentMapping, EvaluatorEnvironment, read_mapping
from proctor.scored.scorer import NotAccepted, Scorer
from proctor.scored.state import ClockState, PersistentState
from proctor.scored.targets import read_targets
from proctor.scored.task import Scoring, SubmissionLimits, Target
from proctor.store.directory import RunDirectory, folder_name
from proctor.store.disk import append_line, write_atomically, writing
from proctor.store.lines import read_lines

CONTROL_HEADER = "X-NatureBench-Control-Token"
_PORT = 8321
_REGISTRATION, _SUBMISSIONS = "registration.json", "submissions.jsonl"


class ServerSettings(Settings):
    host: str = "127.0.0.1"
    port: int | None = Field(default=None, ge=0, le=65_535)
    """The port to listen on. By default each port of the mapping, or else 8321."""
    state: UserPath = Path("eval_logs")
    control_token_file: UserPath | None = None
    eval_env_mapping: UserPath | None = None
    evaluator_python: str | None = None
    evaluator_image: str | None = None
    evaluator_timeout: Duration = 3600
    sandbox: str = Field(default="auto", pattern="^(auto|bubblewrap|none)$")
    max_submissions: int | None = Field(default=None, ge=1)
    max_failures_in_a_row: int | None = Field(default=None, ge=1)
    max_paused: Duration | None = None


class _Request(Settings):
    model_config = ConfigDict(extra="ignore")

    task_name: str = Field(min_length=1)
    batch_name: str | None = None
    data_dir: UserPath | None = None
    out_dir: UserPath | None = None
    timeout: Duration | None = None
    eval_token: str | None = None
    force: bool = False


class _Registration(Value):
    data_dir: Path
    out_dir: Path | None
    task: str
    timeout: float | None
    targets: tuple[Target, ...]
    warnings: tuple[str, ...]
    start_time: float | None = None
    pause_start: float | None = None
    stopped_seconds: float = 0
    """The total time from each /pause_timer to its /resume_timer."""


@dataclass(frozen=True)
class _ExternalState(PersistentState):
    out_dir: Callable[[], Path | None]

    @property
    def workspace(self) -> Path:
        if (out_dir := self.out_dir()) is None:
            raise NotAccepted(500, "no out_dir is registered")
        return out_dir / "workspace"


class _RegisteredTask:
    """The state of one task of one batch, as stored in its folder."""

    def __init__(self, folder: Path, evaluator_for: Callable[[_Registration], Evaluator]) -> None:
        self.folder = folder
        self.registration = validate(_Registration, read_json(folder / _REGISTRATION), folder / _REGISTRATION)
        kept = _ExternalState(folder, lambda: self.registration.out_dir)
        evaluator = evaluator_for(self.registration)
        self.scorer = Scorer(evaluator, kept, Clock(), None, self._submissions(), self._record)
        self.saving = AsyncExitStack()
        self._running = ExitStack()
        self.update()

    def update(self, **changes: object) -> None:
        now_is = self.registration = self.registration.model_copy(update=changes)
        self.scorer.budget, self.scorer.is_open = now_is.timeout, now_is.pause_start is None
        self.scorer.stopped_seconds = now_is.stopped_seconds
        self._running.close()
        if now_is.start_time and self.scorer.is_open:
            self._running.enter_context(self.scorer.clock.running())
        self.scorer.save()
        write_atomically(self.folder / _REGISTRATION, now_is.model_dump_json().encode())

    def _submissions(self) -> list[Submission]:
        """Read the stored submissions. A bad line is refused, as it may have held the best score."""
        path, problems = self.folder / _SUBMISSIONS, list[str]()
        lines = list(read_lines(path, Submission.model_validate_json, problems))
        if problems:
            raise BadInput(f"{path} is damaged: {problems[0]}. Restore it, or delete that line.")
        return [submission for _, submission in lines]

    def _record(self, submission: Submission) -> None:
        append_line(self.folder / _SUBMISSIONS, submission.model_dump_json().encode())
        if out_dir := self.registration.out_dir:
            append_line(out_dir / _SUBMISSIONS, json.dumps(submission.line()).encode())


class _Service:
    def __init__(self, settings: ServerSettings, run_id: str, scratch: Path, resources: Resources) -> None:
        self._settings, self._run_id, self._scratch, self._resources = settings, run_id, scratch, resources
        self._folder = settings.state.absolute() / "tasks"
        own = EvaluatorEnvironment(python=settings.evaluator_python, image=settings.evaluator_image)
        path = settings.eval_env_mapping
        self.mapping = read_mapping(path) if path else EnvironmentMapping(environments={"main": own})
        self._control_token = token_in(settings.control_token_file or settings.state / "eval_control_token")
        self._entries: dict[Path, _RegisteredTask] = {}
        self._controlling = asyncio.Lock()

    @asynccontextmanager
    async def restored(self) -> AsyncIterator[None]:
        try:
            for path in self._folder.glob(f"*/*/{_REGISTRATION}"):
                await self._open(path.parent)
            yield
        finally:
            for entry in self._entries.values():
                await entry.saving.aclose()

    async def handle(self, http: web.BaseRequest) -> web.Response:
        is_control = http.method == "POST" and http.path in routes.CONTROL_PATHS
        try:
            if not (is_control and routes.is_same(http.headers.get(CONTROL_HEADER), self._control_token)):
                return await routes.answer(http, lambda: [entry.scorer for entry in self._entries.values()])
            request = validate(_Request, await routes.body_of(http), "the request")
            async with self._controlling:
                return await self._control(http.path, request)
        except NotAccepted as refusal:
            return routes.error(refusal.status, str(refusal))
        except ProctorError as error:
            return routes.error(400 if isinstance(error, BadInput) else 500, str(error))

    async def _control(self, path: str, request: _Request) -> web.Response:
        folder = self._folder / folder_name(request.batch_name or "default") / folder_name(request.task_name)
        if path == "/register":
            return await self._register(folder, request)
        if not (entry := self._entries.get(folder)):
            return routes.error(404, "the task is not registered")
        status, reply = _timer(path, entry)
        return web.json_response(reply | {"task_name": request.task_name}, status=status)

    async def _register(self, folder: Path, request: _Request) -> web.Response:
        name, token = request.task_name, request.eval_token
        if not request.data_dir or not request.data_dir.is_dir():
            return routes.error(400, "data_dir must name a package's folder")
        others = (entry.scorer.token for place, entry in self._entries.items() if place != folder)
        if token and token in (self._control_token, *others):
            return routes.error(409, "that token is in use", error_code="eval_token_conflict", status="error")
        if request.out_dir:
            with writing(request.out_dir):
                request.out_dir.mkdir(parents=True, exist_ok=True)
        if request.force or folder not in self._entries:
            try:
                targets, warnings = read_targets(request.data_dir / "metadata.json")
            except BadInput as error:
                reply = {"status": "incomplete_metadata", "task_name": name, "issues": [str(error)]}
                return web.json_response(reply, status=422)
            given = {"data_dir": request.data_dir, "out_dir": None, "timeout": None, "task": name}
            await self._begin(folder, _Registration.model_validate(given | {"targets": targets, "warnings": warnings}))
        entry = self._entries[folder]
        entry.scorer.token = token or entry.scorer.token
        entry.scorer.forgive_failures()
        entry.update(**request.model_dump(include={"timeout", "out_dir"}, exclude_none=True))
        known = entry.registration.model_dump(mode="json")
        reply = {"status": "ok", "task_name": name, "data_dir": known["data_dir"], "out_dir": known["out_dir"]}
        instances = [target.instance for target in entry.registration.targets]
        return web.json_response(reply | {"instances": instances, "metadata_warnings": known["warnings"]})

    async def _begin(self, folder: Path, registration: _Registration) -> None:
        with writing(folder):
            if earlier := self._entries.pop(folder, None):
                await earlier.saving.aclose()
                archive = self._folder.with_name("archive") / f"{now():%Y%m%d-%H%M%S-%f}" / folder.parent.name
                archive.mkdir(parents=True)
                folder.rename(archive / folder.name)
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        PersistentState(folder).save(ClockState())
        write_atomically(folder / _REGISTRATION, registration.model_dump_json().encode())
        await self._open(folder)

    async def _open(self, folder: Path) -> None:
        entry = self._entries[folder] = _RegisteredTask(folder, self._evaluator_for)
        await entry.saving.enter_async_context(entry.scorer.saving())

    def _evaluator_for(self, registration: _Registration) -> Evaluator:
        settings, routed = self._settings, self.mapping.of(registration.task)
        scoring = Scoring(
            targets=registration.targets,
            problem=Tree(root=registration.data_dir / "problem", digest=""),
            evaluation=Tree(root=registration.data_dir / "evaluation", digest=""),
            interpreter=routed.python,
            image=routed.image,
            evaluator_timeout=settings.evaluator_timeout,
            caps=SubmissionLimits(
                submissions=settings.max_submissions,
                failures_in_a_row=settings.max_failures_in_a_row,
                paused_seconds=settings.max_paused,
            ),
        )
        return Evaluator(scoring, sandbox_for(scoring, settings.sandbox), self._run_id, self._scratch, self._resources)


def _timer(path: str, entry: _RegisteredTask) -> tuple[int, dict[str, object]]:
    scorer, was = entry.scorer, entry.registration
    if path == "/start_timer":
        entry.update(start_time=was.start_time or time.time())
        return 200, {
            "status": "already_started" if was.start_time else "ok",
            "start_time": entry.registration.start_time,
        }
    if not was.start_time:
        return 409, {"error": "the timer was never started"}
    if path == "/resume_timer":
        stopped = time.time() - was.pause_start if was.pause_start else 0
        entry.update(pause_start=None, stopped_seconds=was.stopped_seconds + stopped)
        scorer.forgive_failures()
        return 200, {"status": "resumed", "start_time": was.start_time, "total_paused": scorer.total_paused}
    if scorer.evaluations:
        return 409, {"error": "an evaluation is under way", "active_evals": scorer.evaluations}
    entry.update(pause_start=was.pause_start or time.time())
    status = "already_paused" if was.pause_start else "paused"
    return 200, {"status": status, "pause_start": entry.registration.pause_start, "total_paused": scorer.total_paused}


async def serve(settings: ServerSettings, listening: Callable[[str], None]) -> None:
    """Run the score server until it is cancelled. `listening` is called with each address."""
    run_id = hashlib.sha256(os.fsencode(settings.state.absolute())).hexdigest()[:12]
    async with AsyncExitStack() as stack:
        stack.enter_context(RunDirectory(settings.state).locked())
        service = _Service(settings, run_id, stack.enter_context(scratch_folder(run_id)), Resources(stack))
        environments = service.mapping.environments.values()
        plain = "none" if settings.sandbox == "none" else "bubblewrap"
        for sandbox in map(SANDBOXES.load, {"docker" if found.image else plain for found in environments}):
            if problem := sandbox.unavailable_reason():
                raise BadInput(f"Evaluators run in a sandbox, and {problem} To do without: --sandbox none.")
            await sandbox.remove_orphans(run_id)
        await stack.enter_async_context(service.restored())
        mapped = list(dict.fromkeys(found.port for found in environments if found.port)) or [_PORT]
        handlers, loop = web.Server(service.handle, access_log=None), asyncio.get_running_loop()
        for port in mapped if settings.port is None else [settings.port]:
            try:
                server = await loop.create_server(handlers, settings.host, port)
            except OSError as error:
                raise BadInput(f"cannot listen on {settings.host}:{port} ({error}). Change --host or --port.") from None
            stack.callback(server.close)
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            listening(f"http://{host}:{server.sockets[0].getsockname()[1]}")
        await asyncio.Event().wait()
