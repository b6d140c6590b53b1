"""Turning rows into tasks."""

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from proctor.core.errors import BadInput
from proctor.core.network import Network
from proctor.core.task import Environment, GraderSpec, Script, SetUp, Step, Task
from proctor.core.text import storable
from proctor.core.trees import Tree
from proctor.core.userfiles import validate
from proctor.core.values import Duration, Json, Settings, Value
from proctor.suites.swe_bench import harness
from proctor.suites.swe_bench.instance import Instance

_AGENT_SECONDS = 3600
_OTHER_HARNESSES = ("test_cmds", "install_config", "docker_image")
_ACTIVATE = "[ ! -e /opt/miniconda3/bin/activate ] || { . /opt/miniconda3/bin/activate && conda activate testbed; }"
_CONDA_VARIABLES = ("PATH", "CONDA_PREFIX", "CONDA_DEFAULT_ENV")
_CHECK_OUT = "{{ git checkout -q {0} -- 2>/dev/null || {{ git fetch -q && git checkout -q {0} --; }}; }}"
# The commit before the bug holds the answer.
_FORGET_PARENTS = (
    'git checkout -q "$(git -c user.name=Proctor -c user.email=proctor@localhost commit-tree -m Start HEAD^{tree})"'
)
_REVERSE = '#!/bin/sh\nexec git apply --reverse --whitespace=nowarn "$(dirname "$0")/bug.patch"\n'


class SweBenchOptions(Settings):
    split: str | None = None
    """The data set's split. By default `test`, or the only one."""
    image_registry: str = ""
    """A mirror's host and path, which go before each image's name."""
    test_timeout: Duration | None = None
    """The time limit for the tests. By default 30 minutes for SWE-bench, and 90 seconds for SWE-smith."""
    test_network: Network = "open"
    """The network that the tests have. Some install commands and tests need it."""


def _decoded(given: object) -> object:
    return json.loads(given) if isinstance(given, str) else given


_Text = Annotated[str, AfterValidator(storable)]
_TestIds = Annotated[tuple[_Text, ...], BeforeValidator(_decoded)]


class _Row(Value):
    """The fields that Proctor uses, under the data set's own names."""

    instance_id: str = Field(pattern=r"^\w[\w.+-]*$")
    repo: str
    problem_statement: _Text
    FAIL_TO_PASS: _TestIds
    PASS_TO_PASS: _TestIds
    base_commit: str = Field(default="", pattern=r"^\w*$")
    patch: _Text = ""
    test_patch: _Text = ""
    version: str = ""
    difficulty: str = ""
    image: str = ""
    image_name: str = ""
    image_assets: Annotated[Json, BeforeValidator(lambda given: _decoded(given or {}))] = {}
    eval_script: _Text = ""
    log_parser: str = ""
    eval_type: Literal["pass_and_fail", "fail_only"] = "pass_and_fail"

    @property
    def is_smith(self) -> bool:
        return bool(self.image_name) and not (self.test_patch or self.eval_script)

    @property
    def published_image(self) -> str:
        name = self.image_name if self.is_smith else f"sweb.eval.x86_64.{self.instance_id}:latest"
        return self.image or (name if "/" in name else f"swebench/{name}").lower().replace("__", "_1776_")


def labelled(row: Json) -> Task:
    """Return a row's task with only the fields that filters read: its id, tag and date."""
    repo, day = str(row.get("repo") or ""), re.match(r"\d{4}-\d\d-\d\d", str(row.get("created_at")))
    labels: dict[str, Any] = {"category": repo} | ({"date": day[0]} if day else {})
    return Task(id=row["instance_id"], steps=(Step(prompt="", graders=()),), tags=(repo,), metadata=labels)


def tasks_from(rows: Sequence[Json], options: SweBenchOptions, scratch: Path) -> dict[str, Task]:
    """Return the rows' tasks by their ids. A row that cannot be graded gives a task with a problem."""
    problems: dict[str, str] = {}
    checked: dict[str, _Row] = {}
    for row in rows:
        try:
            checked[row["instance_id"]] = _checked(row)
        except BadInput as error:
            problems[row["instance_id"]] = str(error).replace("\n", " ")
    asked = [row.model_dump() | {"is_smith": row.is_smith} for row in checked.values()]
    recipes = dict(zip(checked, harness.ask({"rows": asked}) if asked else (), strict=True))
    problems |= {name: recipe["problem"] for name, recipe in recipes.items() if "problem" in recipe}
    tasks = {}
    for number, task in enumerate(map(labelled, rows)):
        if task.id in problems:
            tasks[task.id] = task.model_copy(update={"problem": problems[task.id]})
        else:
            tasks[task.id] = _task(task, checked[task.id], recipes[task.id], options, scratch / str(number))
    if tasks and len(problems) == len(tasks):
        causes = {problem: name for name, problem in reversed(problems.items())}
        raise BadInput("\n".join(f"instance {name} cannot run: {problem}" for problem, name in causes.items()))
    return tasks


def _checked(given: Json) -> _Row:
    if "model_patch" in given and "problem_statement" not in given:
        raise BadInput(
            "it is a prediction, and not an instance. "
            "Name the data set as the suite, and add --agent predictions --set predictions=FILE."
        )
    if foreign := next((key for key in _OTHER_HARNESSES if given.get(key)), None):
        raise BadInput(
            f"its {foreign} is for the harness of a related benchmark, such as SWE-bench-Live, which Proctor does "
            "not support."
        )
    row = validate(_Row, {key: value for key, value in given.items() if value is not None}, "")
    if row.image_assets.get("test_patch") or row.image_assets.get("patch"):
        raise BadInput("its tests need the images in image_assets, which Proctor does not download.")
    needed = ("image", "log_parser") if row.eval_script else () if row.is_smith else ("base_commit", "test_patch")
    if empty := [key for key in ("problem_statement", "FAIL_TO_PASS", *needed) if not getattr(row, key)]:
        raise BadInput(f"it has no {' and no '.join(empty)}.")
    return row


def _task(labels: Task, row: _Row, recipe: Json, options: SweBenchOptions, folder: Path) -> Task:
    image = "/".join(filter(None, [options.image_registry.rstrip("/"), row.published_image]))
    place = Environment(image=image, workdir="/testbed", user="root")
    # One image serves all of a repository's bugs, each of which is a commit or a branch of a mirror.
    check_out = _CHECK_OUT.format(shlex.quote(row.base_commit or row.instance_id)) if row.is_smith else None
    start = f"{check_out} && {_FORGET_PARENTS} && {{ {_ACTIVATE}; }}" if check_out else _ACTIVATE
    grading = {"network": options.test_network, "set_up": SetUp(command=check_out) if check_out else None}
    instance = Instance(
        environment=place.model_copy(update=grading),
        script=recipe["script"],
        test_patch=row.test_patch,
        timeout=options.test_timeout or recipe["timeout"],
        parser=recipe["parser"],
        rules="smith" if row.is_smith else row.eval_type,
        fail_to_pass=row.FAIL_TO_PASS,
        pass_to_pass=row.PASS_TO_PASS,
    )
    step = Step(
        prompt=row.problem_statement,
        graders=(GraderSpec(type="swe-bench"),),
        timeout=_AGENT_SECONDS,
        extension=instance,
        **_reference(row, folder),
    )
    environment = place.model_copy(update={"set_up": SetUp(command=start, exports=_CONDA_VARIABLES)})
    metadata = labels.metadata | ({"difficulty": row.difficulty} if row.difficulty else {})
    return labels.model_copy(update={"steps": (step,), "environment": environment, "metadata": metadata})


def _reference(row: _Row, folder: Path) -> dict[str, Any]:
    if not row.patch:
        return {}
    if row.is_smith:
        files = Tree.from_files({"solve.sh": _REVERSE, "bug.patch": row.patch}, folder)
        return {"solution": Script(files=(files,), path="/solution/solve.sh")}
    return {"patch": Tree.from_files({"solution.patch": row.patch}, folder)}
