"""The host paths that no sandbox may show, even where they lie under a mounted prefix such as /usr."""

from pathlib import Path

from proctor.planning.checkout import repository_of
from proctor.planning.plan import Plan
from proctor.sandboxes.inputs import InputSlot
from proctor.suites import STARTER
from proctor.suites.cache import SuiteSlot


class HiddenPaths:
    """The user's home, the run, all cached suites and inputs, and the suites and answers of the plans added so far."""

    def __init__(self, run: Path, scratch: Path) -> None:
        self.paths: tuple[Path, ...] = ()
        self._scratch = scratch
        self._known: set[Path] = set()
        self._hide({run, Path.home(), STARTER})

    def add(self, plan: Plan) -> None:
        suite, tasks = plan.settings.suite, plan.tasks.values()
        if suite and suite not in self._known and (repository := repository_of(suite)):
            self._hide({repository})
        folders = {*filter(None, [suite]), *(task.origin.scratch for task in tasks if task.origin)}
        folders |= {SuiteSlot.root().resolve(), InputSlot.root().resolve()}
        roots = {tree.root for task in tasks for tree in task.hidden_trees()}
        # A task's folder may be a link to somewhere outside its suite.
        outside = {root for root in roots if not any(map(root.is_relative_to, (*folders, self._scratch)))}
        self._hide({plan.manifest.order.directory, *folders, *outside})

    def _hide(self, paths: set[Path]) -> None:
        if new := paths - self._known:
            self._known |= new
            self.paths = tuple({*self.paths, *(path.resolve() for path in new)})
