"""Settings from flags and experiment files. They come in layers, and a later layer wins."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from pydantic import BaseModel, Field, JsonValue, field_validator

from proctor.core.errors import BadInput
from proctor.core.git import is_url
from proctor.core.machine import MachineSettings
from proctor.core.manifest import CONFIG_SUFFIXES, RunRequest
from proctor.core.network import Network
from proctor.core.task import FileComparison, GraderSpec, InstallSettings
from proctor.core.userfiles import read_toml, unknown, validate
from proctor.core.values import Duration, Settings, Texts, UserPath
from proctor.core.variant import ModelSettings, Provider
from proctor.planning.fetching import without_logins
from proctor.suites import READERS

if TYPE_CHECKING:
    from proctor.suites.naturebench.config import Config

M = TypeVar("M", bound=BaseModel)

AGENT_DEFAULTS: dict[str, dict[str, JsonValue]] = {"builtin": {"stream": True, "read_agents_md": True}}
_KEY_PART = re.compile(r""" *(?:"([^"]+)"|'([^']+)'|([^."']+)) *(?:\.(?!$)|$)""")


class RunSettings(MachineSettings):
    suite: UserPath | None = None
    """The tasks to run: a folder, an archive, a data file, a git URL, or `starter`."""
    format: str | None = None
    """The suite's format. By default Proctor recognises it from the files."""
    out: UserPath | None = None
    """The run directory, which must be new or empty, and outside the suite. By default a new one in `proctor-runs/`."""
    repeats: int = Field(default=1, ge=1)
    """How many trials each variant gets on each task."""
    seed: int = 0
    """Fixes the order of the trials and a simulated model's mistakes. It is never sent to a model."""
    sandbox: str = "auto"
    """`bubblewrap`, `docker` or `none`. `auto` takes Docker for tasks with an image, and otherwise bubblewrap."""
    compare: FileComparison | None = None
    """How the `files` grader compares files, in place of each task's own setting."""
    grade: tuple[GraderSpec, ...] = ()
    """Graders for every task, in addition to its own."""
    skip_refused: bool = False
    """Leave out the tasks that cannot run, and name them in the report. Otherwise nothing starts."""
    batch: bool = False
    """Give the agent 3 to 5 tasks in each conversation."""
    precheck: bool | None = None
    """Check the tasks before anything is spent. By default this is done with a real model, where it is cheap."""
    until_decided: bool = False
    """Stop as soon as the comparison is settled."""
    estimate_from: UserPath | None = None
    """The run from which a dry run estimates the cost. By default the newest similar one."""
    require_clean: bool = False
    """Refuse to run unless the current directory is in a git checkout with no uncommitted changes."""
    jobs: int = Field(default=8, ge=1, le=4096)
    """How many trials run at a time."""
    workers: int | Literal["auto"] = "auto"
    """How many processes run trials on this machine, Proctor's own included. `auto` adds more if it is short of CPU."""
    executor: Literal["local", "ray"] = "local"
    """Whether trials run on this machine or on a Ray cluster."""
    ray_address: str | None = None
    """The `HOST:PORT` of the Ray cluster's head."""
    replay: UserPath | None = None
    """A run whose recorded replies answer the model calls, so that no key is needed."""
    retries: int = Field(default=2, ge=0)
    """How many further attempts a trial gets after an infrastructure error. A failed trial is never retried."""
    max_cost: float | None = Field(default=None, gt=0)
    """The most that the run may spend, in US dollars, over all attempts and resumes."""
    providers: dict[str, Provider] = {}
    """Model servers by name, each a `[providers.NAME]` table."""
    models: dict[str, ModelSettings] = {}
    """Settings for single models, each a `[models."provider/name"]` table."""
    reflect_model: str | None = None
    """The model with which `proctor optimize` writes new texts. A run accepts it and never calls it."""
    variants: tuple[dict[str, Any], ...] = ()
    """One `[[variants]]` table for each set-up to compare, with an optional `name` and any variant keys."""
    factors: dict[str, dict[str, dict[str, Any]]] = {}
    """Things to vary, each a `[factors.NAME]` table that gives the variant keys of each of its levels."""
    variant: Texts = Field(default=(), min_length=1)
    """Run only the variants with these names or globs."""

    @field_validator("workers", mode="before")
    @classmethod
    def _is_auto_or_a_count(cls, given: object) -> object:
        if given != "auto" and not (str(given).isdecimal() and int(str(given)) >= 1):
            raise ValueError(f"{given!r} is not a number of processes; write auto, or 1 or more")
        return given

    @field_validator("variant", mode="before")
    @classmethod
    def _is_no_table(cls, given: object) -> object:
        if any(isinstance(item, dict) for item in (given if isinstance(given, list) else [given])):
            raise ValueError("takes the names of the variants to run. Did you mean 'variants'?")
        return given


class VariantSettings(Settings):
    """The settings of every agent. Agents, models and task filters have further ones."""

    require_edit: bool = False
    """Fail a trial in which the agent calls no edit tool."""
    auto_format: bool = False
    """Run Prettier on the workspace between the tasks of a batch."""
    timeout: Duration | None = None
    """The agent's time for each step, in place of the task's. Set-up, grading and outages do not count."""
    max_turns: int | None = Field(default=None, ge=1)
    """The most model calls in each step, sub-agents included. The built-in agent's default is 50."""
    tries: int | None = Field(default=None, ge=1)
    """How many tries the agent has, in place of the task's number. A failed grade is sent back to it."""
    max_trial_tokens: int | None = Field(default=None, ge=1)
    """The most tokens that one trial may use."""
    max_trial_cost: float | None = Field(default=None, gt=0)
    """The most that one trial may cost, in US dollars."""
    network: Network | None = None
    """The agent's network, in place of the task's: `none`, `open`, or a list of hosts."""
    install: tuple[InstallSettings, ...] = ()
    """Further files to copy into the sandbox."""


@dataclass(frozen=True)
class Layer:
    values: Mapping[str, Any]
    where: str = ""
    """The layer's source, which starts its error messages."""
    base: Path | None = None
    """The folder at which its relative paths start."""
    amended: frozenset[str] = frozenset()
    """The tables of which it sets only some keys. The others stay as earlier layers have them."""

    def without(self, keys: Iterable[str]) -> "Layer":
        return replace(self, values={k: self.values[k] for k in self.values.keys() - set(keys)})

    def refuse_unknown(self, known: Iterable[str]) -> None:
        choices = set(known)
        for key in self.values:
            if key not in choices:
                raise self.error(unknown("key", key, choices))

    def error(self, message: object) -> BadInput:
        return BadInput(f"{self.where}: {message}" if self.where else str(message))


def merge(model: type[M], layers: Sequence[Layer]) -> M:
    """Build a settings model from the layers, where a later one wins.

    Each layer is validated alone, so that an error names its source.
    """
    values: dict[str, Any] = {}
    written: dict[str, Any] = {}
    for layer in layers:
        own = {
            key: _overlaid(written.get(key), value) if key in layer.amended else value
            for key, value in layer.values.items()
            if key in model.model_fields
        }
        written |= own
        if own:
            checked = validate(model, own, layer.where, layer.base)
            values |= {key: getattr(checked, key) for key in own}
    return model.model_construct(**values)


def make_request(source: str | os.PathLike[str] | None, flags: Mapping[str, Any]) -> RunRequest:
    """Build a request from a source and flags.

    The source is a suite, an experiment file, or None for a loaded suite.
    """
    if isinstance(source, str) and is_url(source):
        source, flags = None, {**flags, "suite": source}
    return without_logins(_request_for(None if source is None else Path(source), flags))


def _request_for(source: Path | None, flags: Mapping[str, Any]) -> RunRequest:
    given = storable_flags(flags)
    request = RunRequest(directory=Path.cwd(), flags=given, agent_defaults=AGENT_DEFAULTS, suite_defaults=None)
    if source is None:
        return request
    if _is_config(source):
        return from_config(request.model_copy(update={"experiment_file": source.expanduser().absolute()}))
    if source.suffix.lower() != ".toml":
        return request.model_copy(update={"flags": given | {"suite": str(source)}})
    if source.name in ("suite.toml", "task.toml"):
        return request.model_copy(update={"flags": given | {"suite": str(source.parent)}})
    file = source.expanduser().resolve()
    return request.model_copy(update={"experiment_file": file, "experiment": _experiment_in(file)})


def from_config(request: RunRequest) -> RunRequest:
    """Return a request with the settings that its config.yaml has now."""
    assert request.experiment_file
    config = _read_config(request.experiment_file, request.directory)
    experiment = _as_json(config.settings, request.experiment_file)
    return without_logins(request.model_copy(update={"experiment": experiment, "notes": config.notes}))


def asks_for_dry_run(source: str | None) -> bool:
    if source is None or is_url(source):
        return False
    return _is_config(Path(source)) and _read_config(Path(source).expanduser(), Path.cwd()).is_dry_run


def _is_config(source: Path) -> bool:
    """Say whether a path names a YAML file that is no suite of another package's format."""
    if source.suffix.lower() not in CONFIG_SUFFIXES or source.is_dir():
        return False
    return not any(READERS.load(name).recognises(source.expanduser()) for name in READERS.names())


def _read_config(file: Path, directory: Path) -> "Config":
    from proctor.suites.naturebench.config import read_config

    return read_config(file, directory)


def renewed(request: RunRequest, flags: Mapping[str, Any]) -> RunRequest:
    """Return a stored request with further flags, and with its experiment file as that is now."""
    # One config.yaml is edited for run after run, so it no longer describes an earlier one.
    file = None if request.is_from_config else request.experiment_file
    experiment = _experiment_in(file) if file and file.exists() else request.experiment
    changed = {"experiment": experiment, "flags": request.flags | storable_flags(flags)}
    return without_logins(request.model_copy(update=changed))


def layers_of(request: RunRequest) -> tuple[Layer, Layer]:
    """Return the experiment's layer and that of the flags."""
    file = request.experiment_file
    base = file.parent if file and not request.is_from_config else request.directory
    experiment = Layer(request.experiment, str(file or ""), base)
    flags: dict[str, Any] = {key: value for key, value in request.flags.items() if "." not in key}
    whole = set(flags)
    for key, value in request.flags.items():
        if "." in key:
            first, *rest = _key_path(key)
            for name in reversed(rest):
                value = {name: value}
            flags[first] = _overlaid(flags.get(first), value)
    return experiment, Layer(flags, "", request.directory, frozenset(flags.keys() - whole))


def _key_path(key: str) -> list[str]:
    """Split a dotted key, in which quotes keep a name's own dots."""
    parts = list(_KEY_PART.finditer(key))
    if "".join(part[0] for part in parts) != key:
        raise BadInput(f"{key!r} is not a key. Write it as in TOML, such as providers.local.base_url.")
    return [part[1] or part[2] or part[3].strip() for part in parts]


def _overlaid(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _overlaid(under.get(key), value) for key, value in over.items()}


def storable_flags(flags: Mapping[str, Any]) -> dict[str, JsonValue]:
    given = {"tasks" if key == "task" else key: value for key, value in flags.items() if value not in (None, ())}
    return _as_json(given, "the settings")


def for_history(flags: Mapping[str, Any]) -> dict[str, JsonValue]:
    """Return flags to store in a run's history, without any login in the suite's URL."""
    return without_logins(RunRequest(directory=Path(), flags=storable_flags(flags))).flags


def _experiment_in(file: Path) -> dict[str, JsonValue]:
    return _as_json(read_toml(file), file)


def _as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, date) else os.fsdecode(value)


def _as_json(values: Mapping[str, Any], where: object) -> dict[str, JsonValue]:
    try:
        text = json.dumps(values, default=_as_text, ensure_ascii=False, allow_nan=False)
        plain: dict[str, JsonValue] = json.loads(text.encode())
    except (TypeError, ValueError) as error:
        raise BadInput(f"{where}: only UTF-8 text, finite numbers, lists and tables can be set ({error}).") from None
    return plain
