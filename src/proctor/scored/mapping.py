"""NatureBench's eval-env-mapping file, which gives each task's evaluator a Python environment and a port."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import ConfigDict, Field

from proctor.core.errors import BadInput
from proctor.core.userfiles import read_json, read_text, unknown, validate
from proctor.core.values import Settings


class EvaluatorEnvironment(Settings):
    model_config = ConfigDict(extra="ignore")

    conda_env: str | None = None
    """The conda environment's name, or its folder."""
    python: str | None = None
    image: str | None = None
    port: int | None = Field(default=None, ge=1, le=65_535)


class EnvironmentMapping(Settings):
    model_config = ConfigDict(extra="ignore")

    environments: dict[str, EvaluatorEnvironment] = Field(min_length=1)
    default_env: str = "main"
    task_routing: dict[str, str] = {}

    def of(self, task: str) -> EvaluatorEnvironment:
        return self.environments.get(self.task_routing.get(task, "")) or self.environments[self.default_env]


def read_mapping(path: Path) -> EnvironmentMapping:
    """Read a mapping file, and resolve each conda environment that a task can be routed to into its Python."""
    if not isinstance(data := read_json(path), dict):
        raise BadInput(f"{path}: is not a JSON object. It needs the key environments.")
    mapping = validate(EnvironmentMapping, data, path)
    if mapping.default_env not in mapping.environments:
        raise BadInput(f"{path}: default_env: {unknown('environment', mapping.default_env, mapping.environments)}")
    found = {
        name: given.model_copy(update={"python": _python_of(given.conda_env, path)})
        for name, given in mapping.environments.items()
        if given.conda_env and not (given.python or given.image)
        if name in (mapping.default_env, *mapping.task_routing.values())
    }
    return mapping.model_copy(update={"environments": mapping.environments | found})


def _python_of(name: str, where: Path) -> str:
    programs = [os.environ.get("CONDA_EXE"), *map(shutil.which, ("conda", "mamba"))]
    roots = [os.environ.get("MAMBA_ROOT_PREFIX"), *(Path(program).parent.parent for program in programs if program)]
    folders = [where.parent / Path(name).expanduser(), *(Path(root, "envs", name) for root in roots if root)]
    with suppress(BadInput):
        listed = map(Path, read_text(Path.home() / ".conda" / "environments.txt").split("\n"))
        folders += (folder for folder in listed if folder.name == name)
    if python := next((folder / "bin/python" for folder in folders if (folder / "bin/python").exists()), None):
        return str(python.absolute())
    raise BadInput(f'{where}: the conda environment {name!r} is not found. Create it, or give it a "python": PATH.')
