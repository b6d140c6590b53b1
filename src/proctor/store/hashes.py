"""The hashes by which `resume`, `regrade` and `compare` match tasks across releases.

The keys and defaults below are format version 1, and never change, whatever the classes and their fields are called.
A key is left out while it has its default, so a new field needs a new key and changes no earlier hash.
"""

import hashlib
import json
import sys
from typing import Any

from proctor.core.customizations import McpServer
from proctor.core.environment import default_environment
from proctor.core.task import (
    Environment,
    GraderSpec,
    HealthCheck,
    Hook,
    Limits,
    Prepare,
    Script,
    SetUp,
    Sizes,
    Step,
    Task,
)
from proctor.core.trees import Tree
from proctor.core.values import Json

REQUIRED = object()
"""In place of a default, for a key that is always written."""
_PART_DIGITS = 12
_MOVED_PAGE = ("docs/guides/scored-tasks.md", "docs/gpus.md")
"""A page of the manual, and its path in version 0.1, which is hashed as part of the advice on getting an image."""
_SORTED_JSON = json.JSONEncoder(sort_keys=True)


def content_hash(task: Task) -> str:
    """Hash all that is run and that decides a verdict. Optional graders, labels, and the task's name are left out."""
    return _hash(_task(task, with_grading=True))


def given_hash(task: Task) -> str:
    """Hash only what the agent is given. While this holds, stored work can be graded again."""
    return _hash(_task(task, with_grading=False))


def part_hashes(task: Task) -> dict[str, str]:
    """Hash each part of a task, so that a change can be named. Parts used only in grading start with `grading.`."""
    given, whole = _parts(_task(task, with_grading=False)), _parts(_task(task, with_grading=True))
    grading = {f"grading.{key}": value for key, value in whole.items() if given.get(key) != value}
    return {sys.intern(key): _hash(value)[-_PART_DIGITS:] for key, value in (given | grading).items()}


def check_hashes(task: Task) -> dict[str, str]:
    """Hash the graders behind each named check, so that only checks which mean the same are compared."""
    graders: dict[str, list[Json]] = {}
    for spec in (spec for step in task.steps for spec in step.graders):
        if spec.check_name:
            graders.setdefault(spec.check_name, []).append(_grader(spec) | {"required": None})
    return {name: _hash({"graders": specs})[-_PART_DIGITS:] for name, specs in graders.items()}


def keys(**pairs: tuple[Any, object]) -> Json:
    """From `key=(value, default)` pairs, return the values that differ from their defaults, in the order given."""
    return {key: value for key, (value, default) in pairs.items() if value != default}


def tree(files: Tree | None) -> str | None:
    return files.digest if files else None


def trees(named: dict[str, Tree]) -> Json:
    return {name: files.digest for name, files in named.items()}


def environment(place: Environment) -> Json:
    return keys(
        image=(place.image, None),
        build=(tree(place.build), None),
        dockerfile=(place.dockerfile, "Dockerfile"),
        local_images=({name: advice.replace(*_MOVED_PAGE) for name, advice in place.local_images.items()}, {}),
        compose=(tree(place.compose), None),
        start_timeout=(float(place.start_timeout), 600),
        workdir=(place.workdir, "/workspace"),
        user=(place.user, ""),
        folders=(place.folders, ()),
        mounts=(trees(place.mounts), {}),
        prepare=(place.prepare and _prepare(place.prepare), None),
        set_up=(place.set_up and _set_up(place.set_up), None),
        limits=(_limits(place.limits), {}),
        sizes=(_sizes(place.sizes), {}),
        shared_memory_mb=(place.shared_memory_mb, None),
        gpus=(place.gpus, 0),
        gpus_optional=(place.gpus_optional, False),
        grading_gpus=(place.grading_gpus, 0),
        gpu_types=(place.gpu_types, ()),
        health=(place.health and _health(place.health), None),
        network=(place.network, "none"),
        docker_network=(place.docker_network, None),
        docker_neighbours=(place.docker_neighbours, ()),
        variables=(place.variables, {}),
        host_variables=(place.host_variables, ()),
        keeps_services=(place.keeps_services, False),
    )


def script(program: Script) -> Json:
    return keys(
        files=([files.digest for files in program.files], REQUIRED),
        path=(program.path, REQUIRED),
        variables=(program.variables, {}),
    )


def _hook(line: Hook) -> Json:
    return keys(
        command=(line.command, REQUIRED),
        service=(line.service, None),
        user=(line.user, None),
        timeout=(float(line.timeout), 600),
    )


def _hash(content: Json) -> str:
    return "1:" + hashlib.sha256(_SORTED_JSON.encode(content).encode()).hexdigest()


def _parts(content: Json) -> Json:
    parts = {f"environment.{key}": value for key, value in content.pop("environment", {}).items()}
    parts |= {f"environment.mounts.{at}": files for at, files in parts.pop("environment.mounts", {}).items()}
    for number, step in enumerate(content.pop("steps"), 1):
        parts |= {f"steps.{number}.{key}": value for key, value in step.items()}
    return parts | content


def _task(task: Task, *, with_grading: bool) -> Json:
    content = keys(
        steps=([_step(step, with_grading=with_grading) for step in task.steps], REQUIRED),
        input=(tree(task.input), None),
        environment=({} if _is_default(task.environment) else environment(task.environment), {}),
        install=([{"source": item.source.digest, "target": item.target} for item in task.install], []),
        mcp_servers=({name: _server(server) for name, server in task.mcp_servers.items()}, {}),
        skills_folder=(task.skills_folder, None),
        git=(task.git, False),
        commit=(task.commit, None),
        shared_conversation=(task.shared_conversation, False),
        max_turns=(task.max_turns, None),
        tries=(task.tries, 1),
    )
    if with_grading and task.pass_mark:
        content["pass_mark"] = {"threshold": float(task.pass_mark.threshold), "over": task.pass_mark.over}
    return content | (task.extension.hashed_keys(with_grading=with_grading) if task.extension else {})


def _is_default(place: Environment) -> bool:
    """Say whether this is the shared default, and no program has added to its dicts. That is quicker than hashing."""
    return place is default_environment() and not (place.variables or place.mounts or place.local_images)


def _step(step: Step, *, with_grading: bool) -> Json:
    content = keys(
        prompt=(step.prompt, REQUIRED),
        name=(step.name, ""),
        timeout=(step.timeout and float(step.timeout), None),
        network=(step.network, None),
        given=(tree(step.given), None),
        set_up=(step.set_up and _hook(step.set_up), None),
        health=(step.health and _health(step.health), None),
        collect=([_hook(line) for line in step.collect], []),
    )
    if with_grading:
        content |= keys(
            graders=([_grader(spec) for spec in step.required_graders], REQUIRED),
            expected=(tree(step.expected), None),
            tests=(tree(step.tests), None),
            patch=(tree(step.patch), None),
            solution=(step.solution and script(step.solution), None),
        )
    return content | (step.extension.hashed_keys(with_grading=with_grading) if step.extension else {})


def _grader(spec: GraderSpec) -> Json:
    # A grader's settings are hashed under the names that users write.
    return spec.model_dump(mode="json", context={"by_content": True})


def _server(server: McpServer) -> Json:
    remote = server.remote
    return keys(
        command=(server.command, ()),
        remote=(remote and {"url": remote.url, "transport": remote.transport, "headers": remote.headers}, None),
        variables=(server.variables, {}),
        files=(trees(server.files), {}),
    )


def _prepare(prepare: Prepare) -> Json:
    return keys(
        command=(prepare.command, REQUIRED),
        inputs=(prepare.inputs, None),
        timeout=(float(prepare.timeout), 1800),
        files=(tree(prepare.files), None),
    )


def _set_up(set_up: SetUp) -> Json:
    return keys(
        command=(set_up.command, REQUIRED),
        timeout=(float(set_up.timeout), 600),
        user=(set_up.user, None),
        exports=(set_up.exports, ()),
    )


def _limits(limits: Limits) -> Json:
    return keys(
        cpus=(limits.cpus, None),
        memory_mb=(limits.memory_mb, None),
        processes=(limits.processes, None),
        storage_mb=(limits.storage_mb, None),
    )


def _sizes(sizes: Sizes) -> Json:
    return keys(
        changes_mb=(sizes.changes_mb, 256),
        changed_files=(sizes.changed_files, 20_000),
        workspace_mb=(sizes.workspace_mb, 8192),
        disk_mb=(sizes.disk_mb, 32_768),
        output_mb=(sizes.output_mb, 1024),
        processes=(sizes.processes, 8192),
    )


def _health(check: HealthCheck) -> Json:
    return {
        "command": check.command,
        "interval": check.interval,
        "timeout": check.timeout,
        "start_period": check.start_period,
        "start_interval": check.start_interval,
        "retries": check.retries,
    }
