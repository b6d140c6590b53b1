"""Serving one trial's gateway on loopback, to an agent that another runner starts."""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from proctor.core.clock import Clock
from proctor.core.errors import BadInput
from proctor.core.manifest import HistoryEntry, RunRequest
from proctor.core.records import TrialRecord
from proctor.core.resources import Resources
from proctor.core.tokens import token_in
from proctor.gateway import providers
from proctor.gateway.endpoint import Endpoint, has_token, new_token, serve
from proctor.gateway.guards import Budget
from proctor.gateway.throttle import LocalThrottles
from proctor.planning import readiness
from proctor.planning.plan import Plan
from proctor.planning.proxy import ProxySettings, plan_proxy
from proctor.runner import scrubbing
from proctor.sandboxes.base import SandboxSpec, accepting
from proctor.sandboxes.scratch import scratch_folder
from proctor.sandboxes.watched import WatchedFolder
from proctor.store.directory import RunDirectory, is_run
from proctor.store.disk import SHORTEST_KEY
from proctor.takeover.ownership import Ownership
from proctor.trial.gateway import gateway_for
from proctor.trial.served import ServedAttempt
from proctor.trial.spec import Services, TrialContext, TrialSpec

TOKEN_VARIABLE = "PROCTOR_PROXY_TOKEN"
_HOST = "127.0.0.1"

Say = Callable[[str], None]


async def serve_proxy(request: RunRequest, own: ProxySettings, listening: Say, warn: Say) -> tuple[TrialRecord, Path]:
    """Serve until cancelled. Returns the trial's record, and the folder of its journal and receipts."""
    run_id = secrets.token_hex(6)
    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(run_id))
        plan = plan_proxy(request, own, run_id, scratch)
        given = _given_token(own, plan)
        token = given or new_token()
        listener = stack.enter_context(_listen(own.port, plan))
        spec, directory = _spec(plan), _begin_run(plan, own.out, token, stack)
        (folder := directory.attempt(spec.key, 1)).create()
        stack.enter_context(folder.in_use())

        budget, throttles = Budget(plan.settings.max_cost), LocalThrottles(spec.providers)
        context = TrialContext(spec, folder, Services(Resources(stack), scratch, budget, throttles, os.environ))
        watching = SandboxSpec(spec.task.environment, run_id, scratch, context.services.resources)
        workspace = WatchedFolder(own.workspace, watching) if own.workspace else None
        gateway = await gateway_for(context, spec.profile, workspace, Clock(), spec.variant.max_turns, sandbox=None)
        ownership = None if own.any_conversation else Ownership(spec.profile)
        attempt = ServedAttempt(context, gateway, workspace, ownership, warn)

        expose = partial(accepting, listener, url=f"http://{_HOST}:{listener.getsockname()[1]}")
        async with serve(gateway, expose, [partial(_require_token, token)], token, attempt.call) as endpoint:
            for note in plan.manifest.notes:
                warn(note)
            listening(_addresses(endpoint, with_token=not given))
            with suppress(asyncio.CancelledError):
                await attempt.report_halt()
                await asyncio.Event().wait()
        record = TrialRecord.pending(spec.key).extended(await attempt.end())
        directory.write_record(record)
        return record, folder.path


def _given_token(own: ProxySettings, plan: Plan) -> str:
    """Return the user's token, or an empty one if there is none."""
    token = token_in(own.token_file) if own.token_file else os.environ.get(TOKEN_VARIABLE, "").strip()
    where = own.token_file or TOKEN_VARIABLE
    if not (token.isascii() and token.isprintable()):
        raise BadInput(f"{where}: holds characters that a key header cannot. Write the token as one line of ASCII.")
    if token in providers.secrets(plan.settings.providers):
        raise BadInput(f"{where}: holds a provider's key, which the agent must not get. Choose another token.")
    return token


def _listen(port: int, plan: Plan) -> socket.socket:
    for connection in readiness.connections(plan):
        address = urlsplit(connection.base_url)
        if address.hostname in (_HOST, "localhost") and address.port == port:
            raise BadInput(f"the provider {connection.name} is at the proxy's own address. Change it, or --port.")
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise BadInput(f"cannot listen on {_HOST}:{port} ({error.strerror}). Change --port.") from None


def _begin_run(plan: Plan, out: Path, token: str, stack: AsyncExitStack) -> RunDirectory:
    if is_run(out):
        raise BadInput(f"{out}: already holds a run, and its receipts are never replaced. Choose another --out.")
    directory = RunDirectory(out, [*scrubbing.secrets_of(plan, out), *([token] if len(token) >= SHORTEST_KEY else [])])
    stack.enter_context(directory.locked())
    directory.check_vacant()
    directory.write_manifest(plan.manifest)
    directory.add_history(HistoryEntry(action="run", details=readiness.circumstances(plan)))
    return directory


def _spec(plan: Plan) -> TrialSpec:
    (planned,), (task,) = plan.manifest.variants, plan.tasks.values()
    return TrialSpec(
        run_id=plan.manifest.id,
        task=task,
        variant=planned.variant,
        profile=planned.profile,
        repeat=0,
        seed=plan.manifest.seed,
        sandbox=None,
        hidden=(),
        providers=plan.settings.providers,
    )


async def _require_token(token: str, http: web.BaseRequest) -> web.Response | None:
    """Refuse any request without the token. Unlike a sandbox's endpoint, this one is open to the whole machine."""
    if has_token(http, token):
        return None
    error = {"type": "authentication_error", "code": 401, "message": "the key is not this proxy's token"}
    return web.json_response({"type": "error", "error": error}, status=401, headers={"x-should-retry": "false"})


def _addresses(endpoint: Endpoint, *, with_token: bool) -> str:
    shown = {name: value for name, value in endpoint.variables.items() if with_token or value != endpoint.token}
    return "\n".join([endpoint.url, *(f"{name}={value}" for name, value in shown.items())])
