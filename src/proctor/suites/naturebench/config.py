"""NatureBench's config.yaml, as the settings of an experiment."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, Field

from proctor.core.errors import BadInput
from proctor.core.machine import GpuList
from proctor.core.userfiles import read_text, validate
from proctor.core.values import Duration, Json, Settings, Texts
from proctor.suites.naturebench import listings
from proctor.suites.naturebench.packages import with_provider
from proctor.suites.naturebench.proxy import ProxyOptions

_AGENTS = {"claude": ("claude-code", "anthropic"), "codex": ("codex", "openai"), "gemini": ("gemini-cli", "gemini")}
_LOGIN_HOSTS = ["chatgpt.com", "auth.openai.com"]
_OWN_SECTION = "proctor"
_SAME_NAME = (
    *("mode", "timeout", "setup_timeout", "base_image", "dockerfile_name", "eval_env_mapping", "skip_judge"),
    *("shared_gpu_task_file", "shared_gpu_slots", *ProxyOptions.model_fields),
)
_RENAMED = {
    "data_dir": "suite",
    "out_dir": "out",
    "max_workers": "jobs",
    "gpu_devices": "gpus",
    "gpu_skip_busy_mb": "gpu_busy_mb",
    "gpu_skip_busy_util": "gpu_busy_percent",
    "shared_gpu_device": "shared_gpus",
}
_WITHOUT_EFFECT = {
    "Proctor downloads no data into data_dir": ("dataset_id", "dataset_revision", "skip_download"),
    "Proctor does not build the base image": ("ensure_base_image",),
    "each trial has its own score service": (
        *("eval_port", "eval_service", "start_eval_services", "eval_log_dir", "eval_control_token_file"),
    ),
    "GPUs are leased in gpu_lease_folder, which NatureBench does not read": ("gpu_pool_file", "shared_gpu_pool_file"),
}


class Config(NamedTuple):
    settings: Json
    notes: tuple[str, ...]
    """Messages that name the keys which have no effect."""
    is_dry_run: bool


class _Keys(Settings):
    """The keys of config.yaml that must be translated, with the defaults of NatureBench's launcher."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    data_dir: str = "./data/naturebench_data"
    out_dir: str | None = None
    tasks: str = "all"
    task_set: str | None = None
    agent: str = "claude"
    model: str | None = None
    timeout: Duration | None = None
    max_workers: int = Field(default=1, ge=1)
    skip_build: bool = True
    gpu_devices: GpuList | None = None
    gpu_skip_busy_mb: int | None = Field(default=None, ge=0)
    gpu_skip_busy_util: int | None = Field(default=None, ge=0, le=100)
    shared_gpu_device: int | None = Field(default=None, ge=0)
    shared_gpu_task_file: str | None = None
    codex_auth_mode: Literal["api-key", "device-auth"] | None = None
    codex_auth_dir: str | None = None
    dry_run: bool = False
    download_only: bool = False
    resume_tasks: Texts = ()
    resume_task_file: str | None = None
    resume_only: bool = False
    force_fresh: Texts = ()
    force_fresh_task_file: str | None = None
    solve_args: Texts = ()


def read_config(file: Path, directory: Path) -> Config:
    """Translate a NatureBench config.yaml into the settings of an experiment.

    It reads the section `run`, or else `solve`, or else the whole file. Relative paths start at `directory`.
    """
    top = _table(_read_yaml(file), file)
    own = _table(top.pop(_OWN_SECTION, {}), f"{file}: {_OWN_SECTION}")
    section = next((name for name in ("run", "solve") if name in top), None)
    given, beside = (_table(top.pop(section), f"{file}: {section}"), top) if section else (top, {})
    if section == "solve" or "task_set" in given:
        # Unlike the launcher, solve.py builds images by default.
        given = {"skip_build": False} | given
    given |= _flags_in(validate(_Keys, given, file).solve_args, file)
    unread = [*(key for key in given if key not in (*_Keys.model_fields, *_SAME_NAME)), *beside]
    if len(unread) == len(given) + len(beside):
        raise BadInput(f"{file}: is no suite, and has none of NatureBench's keys. See docs/reference/migrating.md.")
    keys = validate(_Keys, given, file)
    _refuse_other_commands(keys, file, directory)
    if keys.shared_gpu_device is not None and not keys.shared_gpu_task_file:
        raise BadInput(
            f"{file}: shared_gpu_device needs a shared_gpu_task_file. "
            "Set it to a file that lists the tasks that share the GPU."
        )
    renamed = keys.model_dump(include=set(_RENAMED), exclude_none=True)
    settings = {
        "format": "naturebench",
        "checkout": str(file.parent),
        "task_set": keys.task_set or keys.tasks,
        "image_mode": "replay" if keys.skip_build else "build",
        **{_RENAMED[key]: value for key, value in renamed.items()},
        **{key: given[key] for key in _SAME_NAME if key in given},
        **_agent(keys),
    }
    notes = list(_notes(file.name, unread))
    if keys.agent == "codex" and not (keys.codex_auth_mode or keys.codex_auth_dir):
        notes.append(f"{file.name}: Codex uses an API key. For your subscription, set codex_auth_mode: device-auth.")
    return Config(settings | own, tuple(notes), keys.dry_run)


def _read_yaml(file: Path) -> object:
    import yaml

    class Loader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node = super().compose_mapping_node(anchor)
            for key, times in Counter(str(key.value) for key, _ in node.value).items():
                if times > 1:
                    raise BadInput(f"{file}: sets {key} {times} times. Keep one.")
            return node

    try:
        return yaml.load(read_text(file), Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BadInput(f"{file}: is not valid YAML: {error}") from None


def _table(given: object, where: object) -> Json:
    """Return a mapping without its empty values, which leave a key unset."""
    if not isinstance(given, dict):
        raise BadInput(f"{where}: must hold lines of the form `key: value`.")
    return {str(key): value for key, value in given.items() if value not in (None, "", [])}


def _flags_in(words: tuple[str, ...], file: Path) -> Json:
    """Read solve.py's flags as the keys of the same names."""
    flags: dict[str, list[str]] = {}
    values = None
    for word in (word for word in words if word != "--"):
        if word.startswith("--"):
            name, *values = word[2:].split("=", 1)
            flags[name.replace("-", "_")] = values
        elif values is None:
            raise BadInput(f"{file}: solve_args: {word!r} follows no flag. List each flag, and then its values.")
        else:
            values.append(word)
    return {name: given[0] if len(given) == 1 else given or True for name, given in flags.items()}


def _agent(keys: _Keys) -> Json:
    if keys.agent not in _AGENTS:
        return {"agent": keys.agent} | ({"model": with_provider(keys.model)} if keys.model else {})
    agent, provider = _AGENTS[keys.agent]
    if not keys.model:
        return {"agent": agent}
    if agent == "codex" and keys.codex_auth_mode != "api-key" and (keys.codex_auth_mode or keys.codex_auth_dir):
        login = keys.codex_auth_dir or "~/.codex"
        return {"agent": agent, "login": login, "cli_model": keys.model, "network": _LOGIN_HOSTS}
    # The CLI gets the whole name, even one with a slash.
    return {"agent": agent, "model": f"{provider}/{keys.model}"}


def _refuse_other_commands(keys: _Keys, file: Path, directory: Path) -> None:
    """Refuse the keys that ask for something other than a run, with the command that does it."""
    if keys.download_only:
        raise BadInput(
            f"{file}: download_only is set, and Proctor downloads no data into data_dir. "
            "See docs/guides/scored-tasks.md."
        )
    words = []
    for flag, names, listing in (
        ("--task", keys.resume_tasks, keys.resume_task_file),
        ("--afresh", keys.force_fresh, keys.force_fresh_task_file),
    ):
        listed = listings.task_set(directory / Path(listing).expanduser()) if listing else ()
        words += [word for name in (*names, *listed) for word in (flag, name)]
    if words or keys.resume_only:
        words += ("--timeout", f"{keys.timeout:g}") if words and keys.timeout else ()
        raise BadInput(
            f"{file}: asks to resume tasks or to start them afresh. Remove the resume_* and force_fresh* keys, and "
            f"use: {shlex.join(['proctor', 'resume', keys.out_dir or 'RUN', *words])}"
        )


def _notes(name: str, unread: list[str]) -> Iterator[str]:
    reasons = {key: reason for reason, keys in _WITHOUT_EFFECT.items() for key in keys}
    for reason in dict.fromkeys(map(reasons.get, unread)):
        keys = ", ".join(key for key in unread if reasons.get(key) == reason)
        why = reason or f"unknown or out of place. Proctor's own settings go in a section `{_OWN_SECTION}`"
        yield f"{name}: not used: {keys} ({why})."
