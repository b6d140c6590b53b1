"""Writing a suite from a repository's history."""

import hashlib
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from proctor import sandboxes
from proctor.core.errors import BadInput
from proctor.core.git import GitFailed, git, is_url, shown
from proctor.core.resources import Resources
from proctor.core.threads import offload
from proctor.gateway.guards import Budget
from proctor.gateway.throttle import LocalThrottles
from proctor.generate.history.candidates import candidates
from proctor.generate.history.funnel import Funnel
from proctor.generate.history.generation import Generation
from proctor.generate.history.issues import IssueWriter
from proctor.generate.history.measuring import TestRunner
from proctor.generate.history.repository import Repository
from proctor.generate.history.settings import HistorySettings
from proctor.generate.history.suite_folder import REPOSITORY, SuiteFolder
from proctor.generate.history.summary import summary_of, warnings_of
from proctor.planning.lone_model import LoneModel
from proctor.planning.settings import Layer, make_request, merge
from proctor.reports.numbers import dollars
from proctor.sandboxes.scratch import scratch_folder
from proctor.trial.spec import Services


async def generate(
    source: str, target: Path, wanted: int, flags: Mapping[str, Any], say: Callable[[str], None]
) -> tuple[Funnel, list[str]]:
    """Update the suite in `target` to the source's newest commit. Return the commit counts and the summary's lines."""
    given = Layer({key: value for key, value in flags.items() if value is not None})
    settings, others = merge(HistorySettings, [given]), given.without(HistorySettings.model_fields)
    if not settings.model:
        given.refuse_unknown(HistorySettings.model_fields)
    model = LoneModel.named(settings.model, make_request(None, others.values)) if settings.model else None
    if model and (unset := model.connection.unset_variables):
        raise BadInput(f"{settings.model} needs {', '.join(unset)}, which is not set. Export it.")
    if problem := sandboxes.SANDBOXES.load("bubblewrap").unavailable_reason():
        raise BadInput(f"The repository's tests run only in a sandbox, and {problem}")
    source = source if is_url(source) else str(_local_repository(source, target))
    run_id = "history-" + hashlib.sha256(os.fsencode(target)).hexdigest()[:12]
    with SuiteFolder.open(target) as folder, scratch_folder(run_id) as scratch:
        repository = await offload(lambda: Repository.fetch(source, target / REPOSITORY))
        since = repository.boundary(settings.since, source) if settings.since else None
        say(f"Reading {shown(source)} from {repository.tip[:8]} back. Uncommitted changes are not used.")
        async with AsyncExitStack() as stack, _issue_writer(model) as writer:
            services = Services(Resources(stack), scratch, Budget(None, 0), LocalThrottles({}), os.environ)
            hidden = (target, Path.home(), *([] if is_url(source) else [Path(source)]))
            runner = TestRunner(repository.path, services, run_id, hidden, settings.test_timeout)
            generation = Generation(repository, folder, settings, runner, writer, wanted, say)
            for warning in warnings_of(generation):
                say(warning)
            await generation.run(candidates(repository, since, settings.max_lines))
    spent = writer.gateway.spent if writer else None
    cost = [f"{settings.model} was called {spent.calls:,} times. Cost: {dollars(spent.cost_usd)}."] if spent else []
    return generation.funnel, [*summary_of(generation), *cost]


@asynccontextmanager
async def _issue_writer(model: LoneModel | None) -> AsyncIterator[IssueWriter | None]:
    if model is None:
        yield None
        return
    async with model.gateway() as gateway:
        yield IssueWriter(model.model, gateway)


def _local_repository(source: str, target: Path) -> Path:
    root = Path(source).expanduser().resolve()
    if not root.is_dir():
        raise BadInput(f"{source}: is not a folder. Name a git repository, by its path or its URL.")
    if target.is_relative_to(root):
        raise BadInput(f"{target}: lies inside {source}, which Proctor never changes. Choose an --out outside it.")
    try:
        inner = os.fsdecode(git(root, "rev-parse", "--show-cdup")).strip()
    except GitFailed as error:
        raise BadInput(f"{source}: has no history to read ({error}). Name a git repository.") from None
    if inner:
        raise BadInput(f"{source}: is a folder inside a repository. Name its top folder: {(root / inner).resolve()}")
    return root
