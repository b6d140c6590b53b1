"""Reading a Harbor task's folder into a `Task`."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from proctor.core.customizations import McpServer, RemoteServer
from proctor.core.errors import BadInput
from proctor.core.task import (
    HOST_VARIABLE_IN_TEXT,
    Artifact,
    Environment,
    GraderSpec,
    HealthCheck,
    Hook,
    Limits,
    PassMark,
    Script,
    Step,
    Task,
    built_image,
)
from proctor.core.text import storable
from proctor.core.trees import Tree
from proctor.core.userfiles import plain_name, read_text, read_toml, validate
from proctor.suites.base import Wants
from proctor.suites.harbor import compose
from proctor.suites.harbor.extension import Verification, Verifier
from proctor.suites.harbor.options import HarborOptions
from proctor.suites.harbor.settings import EnvironmentTable, Health, ServerTable, StepTable, TaskToml, drop_unknown
from proctor.suites.harbor.variables import HostVariables

T = TypeVar("T")

_COMPOSE = "docker-compose.yaml"
_ARTIFACTS = "/logs/artifacts"
_FOLDERS = ("/logs/agent", "/logs/verifier", _ARTIFACTS)
_SET_UP = Hook(command='"$(command -v bash || echo sh)" "$PWD/setup.sh"')
_CANARIES = re.compile(r"\A(?:[ \t]*(?:#|<!--)[^\n]*canary[^\n]*(?:\n|\Z))+\s*", re.IGNORECASE)


def task_or_refusal(folder: Path, name: str, options: HarborOptions, wants: Wants, *, is_held: bool) -> Task:
    """Read a Harbor task. If it cannot run, the returned task has a `problem` that says why."""
    table: dict[str, Any] = {}
    try:
        table = read_toml(folder / "task.toml")
        unread = Task(id=plain_name(name), steps=(), **_labels(table))
        if not wants(unread):
            return unread
        for key in options.ignore_settings:
            _drop(table, key.split("."))
        notes = [f"task.toml has the key {key}, which is ignored, as in Harbor." for key in drop_unknown(table)]
        try:
            settings = validate(TaskToml, table, folder / "task.toml")
        except BadInput as error:
            raise BadInput(f"{error} To run without a setting: --set ignore_settings=TABLE.KEY") from None
        host = HostVariables(options.allow_variables)
        task = _TaskFolder(folder, settings, options, host, is_held).task(plain_name(name))
        host.require()
        task = task.model_copy(update={"notes": tuple(map(storable, [*notes, *host.notes()]))})
    except (BadInput, OSError) as error:
        task = Task(id=plain_name(name), steps=(Step(prompt="", graders=()),), problem=storable(str(error)))
    return task.model_copy(update=_labels(table))


def _labels(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return a task.toml's tags and metadata. A refused task needs them too, or a tag filter would hide it."""
    given, identity = (found if isinstance(found := table.get(key), dict) else {} for key in ("metadata", "task"))
    named = {"category": given.get("category"), "difficulty": given.get("difficulty"), "name": identity.get("name")}
    tags = given.get("tags")
    return {
        "tags": tuple(map(str, tags)) if isinstance(tags, list) else (),
        "metadata": {key: value for key, value in named.items() if isinstance(value, str)},
    }


def _drop(table: Any, keys: list[str]) -> None:
    for item in table if isinstance(table, list) else [table]:
        if isinstance(item, dict) and len(keys) > 1:
            _drop(item.get(keys[0]), keys[1:])
        elif isinstance(item, dict):
            item.pop(keys[0], None)


@dataclass(frozen=True)
class _TaskFolder:
    folder: Path
    settings: TaskToml
    options: HarborOptions
    host: HostVariables
    is_held: bool

    def task(self, task_id: str) -> Task:
        settings = self.settings
        if len({step.name.casefold() for step in settings.steps}) < len(settings.steps):
            raise BadInput(f"{self.folder / 'task.toml'}: two steps have the same name. Rename one.")
        environment, files = self._environment(settings.environment, self.folder / "environment")
        user = _user(settings.agent.user) or ""
        environment = environment.model_copy(update={"user": user, "keeps_services": bool(self.options.keep_services)})
        skills = settings.environment.skills_dir
        tables = settings.steps or [StepTable.model_construct(name="")]
        return Task(
            id=task_id,
            steps=tuple(self._step(table, environment, files) for table in tables),
            input=files,
            environment=environment,
            mcp_servers={_server_name(table.name): self._server(table) for table in settings.environment.mcp_servers},
            skills_folder=posixpath.normpath(skills) if skills else None,
            grading=self.options.grading_name,
            pass_mark=PassMark(threshold=self.options.reward_threshold, over=settings.multi_step_reward_strategy),
        )

    def _environment(self, table: EnvironmentTable, folder: Path) -> tuple[Environment, Tree | None]:
        """Return the environment that a table and its folder describe, and any files for its working directory."""
        table = table.model_copy(update=self.options.overrides())
        tree = self._tree(folder, is_copied=False)
        has_dockerfile, has_compose = (folder / "Dockerfile").is_file(), (folder / _COMPOSE).is_file()
        if has_compose:
            compose.check(folder / _COMPOSE, table.env, self.host, is_held=self.is_held)
        if table.docker_image:
            image = table.docker_image
        elif tree and (has_dockerfile or has_compose):
            image = built_image(tree)
        else:
            raise BadInput(f"{folder / 'Dockerfile'}: is missing. Add it, or a docker_image in task.toml.")
        environment = Environment(
            image=image,
            build=None if table.docker_image else tree,
            compose=tree if has_compose else None,
            start_timeout=self.options.scaled(table.build_timeout_sec, "environment_build"),
            workdir=table.workdir,
            folders=_FOLDERS,
            limits=Limits(cpus=table.cpus, memory_mb=table.memory_mb, storage_mb=table.storage_mb),
            sizes=self.options.sizes,
            gpus=table.gpus,
            grading_gpus=table.gpus,
            gpu_types=table.gpu_types,
            health=_health(table.healthcheck),
            network=table.network or "open",
            variables=self.host.table(table.env),
            host_variables=tuple(sorted(self.options.allow_variables)),
        )
        return environment, None if has_dockerfile or has_compose else tree

    def _step(self, table: StepTable, environment: Environment, files: Tree | None) -> Step:
        settings, options = self.settings, self.options
        own = self.folder / "steps" / table.name if table.name else self.folder
        for context in filter(Path.exists, (own / "trajectory.json", self.folder / "trajectory.json")):
            raise BadInput(
                f"{context}: starting from earlier context is not supported. Leave the task out with --exclude."
            )
        if _user(table.agent.user) not in (None, environment.user):
            raise BadInput(
                f"{self.folder / 'task.toml'}: steps.agent.user is not supported. Set agent.user for the whole task."
            )
        if not (prompt := _CANARIES.sub("", read_text(own / "instruction.md")).strip()):
            raise BadInput(f"{own / 'instruction.md'}: is blank. Write the task's instruction in it.")
        given = self._tree(own / "workdir") if table.name else None
        seconds = table.agent.timeout_sec or settings.agent.timeout_sec
        grader = {"type": "reward", "key": options.reward_key, "threshold": options.reward_threshold}
        return Step(
            name=table.name,
            prompt=prompt,
            graders=(GraderSpec.model_validate(grader),),
            timeout=seconds and options.scaled(seconds, "agent"),
            network=table.agent.network or settings.agent.network,
            given=given,
            set_up=_SET_UP if given and (given.root / "setup.sh").is_file() else None,
            health=_health(table.healthcheck),
            solution=self._solution(own),
            collect=tuple(
                Hook(command=c.command, service=_sidecar(c.service), user=_user(c.user) or "", timeout=c.timeout_sec)
                for c in (*settings.verifier.collect, *table.verifier.collect)
            ),
            extension=self._verification(table, self._verifier(table, own, environment, files)),
        )

    def _verification(self, table: StepTable, verifier: Verifier) -> Verification:
        settings, least = self.settings, table.min_reward
        return Verification(
            artifacts=(
                Artifact(path=_ARTIFACTS),
                *(
                    Artifact(path=posixpath.normpath(a.source), exclude=a.exclude, service=_sidecar(a.service))
                    for a in (*settings.artifacts, *table.artifacts)
                ),
            ),
            verifier=verifier,
            min_rewards={} if least is None else least if isinstance(least, dict) else {"reward": least},
            is_strict=self.options.grading == "strict",
            keeps_services=self.options.grading_name == "harbor",
        )

    def _solution(self, own: Path) -> Script | None:
        folder = _first(*(f / "solution" for f in (own, self.folder) if (f / "solution/solve.sh").is_file()))
        if not folder or not (tree := self._tree(folder)):
            return None
        variables = {"DEBIAN_FRONTEND": "noninteractive"} | self.host.table(self.settings.solution.env)
        return Script(files=(tree,), path="/solution/solve.sh", variables=variables)

    def _verifier(self, step: StepTable, own: Path, agents: Environment, files: Tree | None) -> Verifier:
        common, mine = self.settings.verifier, step.verifier
        folders = list(dict.fromkeys([self.folder / "tests", own / "tests"]))
        environment, has_own_image = None, False
        if (mine.mode or common.mode) == "separate":
            environment, has_own_image = self._apart(step, folders, agents)
        if not has_own_image and not any((folder / "test.sh").is_file() for folder in folders):
            raise BadInput(f"{own / 'tests/test.sh'}: is missing. Add the script that writes the reward.")
        trees = () if has_own_image else tuple(filter(None, map(self._tree, folders)))
        return Verifier(
            script=Script(files=trees, path="/tests/test.sh", variables=self.host.table(common.env | mine.env)),
            timeout=self.options.scaled((mine if step.name else common).timeout_sec, "verifier"),
            network=mine.network or common.network or (environment or agents).network,
            user=_user(_first(mine.user, common.user)) or "",
            environment=environment,
            input=files if environment and not has_own_image else None,
        )

    def _apart(self, step: StepTable, folders: list[Path], agents: Environment) -> tuple[Environment, bool]:
        """Return a separate verifier's environment, and whether its image already holds the tests."""
        mine, common = step.verifier.environment, self.settings.verifier.environment
        bare = {"docker_image": None, "healthcheck": None}
        table = mine or common or self.settings.environment.model_copy(update=bare)
        for defined, folder in ((mine, folders[-1]), (common, folders[0])):
            image = defined.docker_image if defined else None
            if image or any((folder / name).is_file() for name in ("Dockerfile", _COMPOSE)):
                if folder == folders[0] and common and common.docker_image:
                    image = common.docker_image
                return self._environment(table.model_copy(update={"docker_image": image}), folder)[0], True
        same = {"docker_image": self.settings.environment.docker_image, "workdir": table.workdir or agents.workdir}
        return self._environment(table.model_copy(update=same), self.folder / "environment")[0], False

    def _server(self, table: ServerTable) -> McpServer:
        if table.transport == "stdio":
            return McpServer(command=(table.command or "", *table.args))
        for named in HOST_VARIABLE_IN_TEXT.finditer(" ".join(table.headers.values())):
            self.host.ask(named[1], has_fallback=named[2] is not None)
        remote = RemoteServer(
            url=table.url or "",
            transport="sse" if table.transport == "sse" else "streamable-http",
            headers=table.headers,
        )
        return McpServer(command=(), remote=remote)

    def _tree(self, folder: Path, *, is_copied: bool = True) -> Tree | None:
        if not folder.is_dir():
            return None
        if not folder.resolve().is_relative_to(self.folder):
            raise BadInput(f"{folder}: is a link that leads out of the task. Put a copy there.")
        ignored = self.folder / ".harborignore"
        rules = read_text(ignored).splitlines() if ignored.exists() and folder.name in ("tests", "solution") else []
        tree = Tree.scan(folder)
        if not is_copied:
            return tree
        names = tree.paths()
        links = [name for name in names if (folder / name).is_symlink()]
        for name in links:
            if not (folder / name).resolve().is_relative_to(self.folder):
                raise BadInput(f"{folder / name}: is a link that leads out of the task. Put a copy there.")
        if rules:
            from pathspec import GitIgnoreSpec

            inner, spec = folder.relative_to(self.folder).as_posix(), GitIgnoreSpec.from_lines(rules)
            left_out = tuple(name for name in names if spec.match_file(f"{inner}/{name}"))
            return Tree.scan(folder, left_out=left_out, follows_links=True)
        return Tree.scan(folder, follows_links=True) if links else tree


def _first(*values: T | None) -> T | None:
    return next((value for value in values if value is not None), None)


def _user(user: str | int | None) -> str | None:
    return None if user is None else str(user)


def _server_name(name: str) -> str:
    """Return an MCP server's name in a form that every agent accepts, and that can name a file."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:32]


def _sidecar(service: str) -> str | None:
    return None if service == "main" else service


def _health(table: Health | None) -> HealthCheck | None:
    if table is None:
        return None
    return HealthCheck.model_validate({key.removesuffix("_sec"): value for key, value in table.model_dump().items()})
