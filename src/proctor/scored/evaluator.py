"""Running a task's evaluator in a sandbox of its own, with no network and none of the host's variables."""

import asyncio
import json
import os
import secrets
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from proctor.core.errors import Fault, ProctorError
from proctor.core.resources import Resources
from proctor.core.scored import PROBLEM
from proctor.core.task import Environment
from proctor.core.text import storable
from proctor.sandboxes import SANDBOXES
from proctor.sandboxes.base import Command, Mount, SandboxSpec
from proctor.scored.task import Scoring

_WRAPPER = Mount(Path(__file__).with_name("wrapper.py"), "/opt/proctor/evaluate/wrapper.py")
_ERROR_CHARACTERS = 1500
_OUTPUT_BYTES = 16 << 20


class EvaluationFailed(ProctorError):
    """The evaluator ran and gave no result, which the submission may well have caused."""


def sandbox_for(scoring: Scoring, agents_sandbox: str | None) -> str:
    return "docker" if scoring.image else "none" if agents_sandbox == "none" else "bubblewrap"


@dataclass(frozen=True)
class Evaluator:
    scoring: Scoring
    sandbox: str
    run_id: str
    scratch: Path
    resources: Resources

    async def evaluate(self, output: Path) -> Any:
        """Run the evaluator and return its result. Raises `EvaluationFailed`, or `Fault` if it cannot start."""
        return await self._run(output, "evaluate")

    async def problem(self) -> str | None:
        """Return why the evaluator cannot be loaded and how to fix that, or None if it loads."""
        if problem := await asyncio.to_thread(SANDBOXES.load(self.sandbox).unavailable_reason):
            fix = "" if self.scoring.image else " Or name an image for it: --set evaluator_image=IMAGE."
            return f"the evaluator needs a sandbox, and {problem}{fix}"
        try:
            with tempfile.TemporaryDirectory(dir=self.scratch) as empty:
                os.chmod(empty, 0o755)
                await self._run(Path(empty), "check")
        except (EvaluationFailed, Fault) as error:
            return (
                f"the evaluator cannot be loaded ({str(error).strip().splitlines()[-1]}). Name a Python that has its "
                "libraries: --set evaluator_python=PATH, or --set evaluator_image=IMAGE."
            )
        return None

    async def _run(self, output: Path, action: str) -> Any:
        scoring, marker = self.scoring, f"==={secrets.token_hex(8)}==="
        python, installation = scoring.interpreter or "python3", tuple[Mount, ...]()
        if scoring.interpreter and not scoring.image:
            python, installation = await asyncio.to_thread(_installation, scoring.interpreter)
        code, problem = Mount(scoring.evaluation.root, "/task/evaluation"), Mount(scoring.problem.root, PROBLEM)
        given = Mount(output, "/task/output")
        environment = Environment(image=scoring.image)
        mounts = (*installation, _WRAPPER, code, problem, given)
        spec = SandboxSpec(environment, self.run_id, self.scratch, self.resources, mounts=mounts, changes="unused")
        async with SANDBOXES.load(self.sandbox).open(spec) as sandbox:
            argv = (python, "-B", sandbox.locate(_WRAPPER), sandbox.locate(code), marker, action)
            command = Command(argv, {"OUTPUT_DIR": sandbox.locate(given)})
            finished = await sandbox.run(command, timeout=scoring.evaluator_timeout, limit=_OUTPUT_BYTES)
        if finished.exit_code is None:
            raise EvaluationFailed(f"the evaluator did not end within {scoring.evaluator_timeout:g} s")
        if finished.exit_code:
            said = storable(finished.stderr.decode(errors="replace").strip()[-_ERROR_CHARACTERS:])
            raise EvaluationFailed(said or f"the evaluator ended with exit code {finished.exit_code}")
        try:
            return json.loads(finished.stdout.split(f"{marker}\n".encode())[1].partition(b"\n")[0])
        except (IndexError, ValueError, RecursionError):
            raise EvaluationFailed("the evaluator gave no result that can be read") from None


@cache
def _installation(interpreter: str) -> tuple[str, tuple[Mount, ...]]:
    """Return a Python of the host, and the folders of its virtual environment and its library."""
    if not (found := shutil.which(os.path.expanduser(interpreter))):
        raise Fault(f"the program {interpreter} was not found", retry=False)
    line = "import sys; print(sys.executable); print(sys.prefix); print(sys.base_prefix)"
    asked = subprocess.run([found, "-I", "-c", line], capture_output=True, text=True, check=False)
    if asked.returncode or len(said := asked.stdout.splitlines()) != 3:
        raise Fault(f"{interpreter} is not a working Python interpreter", retry=False)
    python, *prefixes = map(Path, said)
    link = python
    while link.is_symlink():
        link = Path(os.path.normpath(link.parent / link.readlink()))
        prefixes.append(link.parent.parent)
    own = (prefix for prefix in sorted(set(prefixes)) if prefix.parts[1:2] not in ((), ("usr",), ("etc",)))
    return str(python), tuple(Mount(prefix.resolve(), str(prefix)) for prefix in own)
