"""An agent that applies the patches of a predictions file, so that work from elsewhere is graded like any other."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from proctor.agents.base import Assignment
from proctor.agents.controls import Noop
from proctor.agents.processes import run_logged
from proctor.core.errors import BadInput
from proctor.core.records import Stop
from proctor.core.task import Task
from proctor.core.text import some, storable
from proctor.core.values import Settings, UserPath
from proctor.core.variant import Variant
from proctor.sandboxes.base import Command
from proctor.suites.swe_bench import files

# The ways that the harness tries, in its order.
_APPLY = """
file=/tmp/patch.diff; cat >$file
git apply $file && exit
for way in 'git apply --3way' 'git apply --reject' 'patch --batch --forward --fuzz=5 -p1 -i'; do
    git checkout -q -- .; git clean -qfd
    $way $file && exit
done
git apply --check --reverse $file && exit
git reset -q --hard; git clean -qfd
echo 'The prediction does not apply.' >&2; exit 1
"""


class PredictionsOptions(Settings):
    predictions: UserPath | None = None
    """A SWE-bench predictions file, whose patches this agent applies."""


class Predictions(Noop):
    Options = PredictionsOptions

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        path = self.options.predictions
        if not (path and path.is_file()):
            raise BadInput(f"the predictions agent needs a file, not {path or 'none'}. Add --set predictions=FILE.")
        self._patches = _patches_in(path, path.stat().st_mtime_ns)

    @property
    def metered(self) -> bool:
        # What the patches cost to make is unknown.
        return False

    def facts(self) -> dict[str, str]:
        return {"predictions": hashlib.sha256(json.dumps(self._patches, sort_keys=True).encode()).hexdigest()}

    def check(self, task: Task) -> None:
        if not (task.environment.image or task.problem):
            raise BadInput(
                f"task {task.id!r} has no image, and a prediction is applied to the repository in one. "
                "Use the predictions agent with rows of SWE-bench."
            )

    def describe(self) -> str:
        return f"applies the patches in {self.options.predictions}"

    async def work(self, assignment: Assignment) -> Stop:
        if assignment.task.id not in self._patches:
            assignment.sandbox.add_caveat("The file has no prediction for this instance, which counts as unresolved.")
        if not (patch := self._patches.get(assignment.task.id)):
            return Stop()
        return await run_logged(assignment, Command.shell(_APPLY), patch.encode())


@lru_cache(maxsize=16)
def _patches_in(path: Path, modified_ns: int) -> Mapping[str, str]:
    patches: dict[str, str] = {}
    malformed, repeated = [], []
    for row in files.rows(path):
        name, patch = row["instance_id"], row.get("model_patch") or ""
        if "model_patch" not in row or not isinstance(patch, str):
            malformed.append(name)
        elif patches.setdefault(name, storable(patch)) != storable(patch):
            repeated.append(name)
    if malformed:
        raise BadInput(f"{path}: model_patch is missing, or is not text, for {some(malformed)}. Give a diff or null.")
    if repeated:
        raise BadInput(f"{path}: has different patches for {some(repeated)}. Keep one for each instance.")
    return patches
