"""Planning a takeover proxy: a run of one trial, whose agent another runner starts and grades."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from proctor.core.errors import BadInput
from proctor.core.manifest import PROXY_FORMAT, RunRequest
from proctor.core.task import Step, Suite, Task
from proctor.core.values import Settings, UserPath
from proctor.core.variant import ModelSettings, Variant
from proctor.planning import readiness
from proctor.planning.loading import LoadedSuite
from proctor.planning.plan import Plan, Planner, resolve_variants
from proctor.planning.settings import Layer, RunSettings, layers_of, merge
from proctor.takeover import settings as takeovers

_USED_KEYS = frozenset(
    {*takeovers.KEYS, *ModelSettings.model_fields, "model", "models", "providers", "agent", "profile", "tools"}
    | {"max_turns", "max_trial_tokens", "max_trial_cost", "max_cost", "seed", "out"}
    | {"name", "variant", "variants", "factors"}
)
_BLIND_TRIGGERS = ("near_limit", "turn")
"""The triggers that work without a workspace."""


class ProxySettings(Settings):
    """The settings that only a proxy has."""

    out: UserPath
    port: int = Field(default=0, ge=0, le=65_535)
    token_file: UserPath | None = None
    workspace: UserPath | None = None
    task_id: str | None = Field(default=None, pattern=r"\S")
    any_conversation: bool = False


class _ProxyPlanner(Planner):
    def sandbox_for(self, wanted: str, tasks: Sequence[Task], variants: Sequence[Variant]) -> None:
        return None


def plan_proxy(request: RunRequest, own: ProxySettings, run_id: str, scratch: Path) -> Plan:
    """Resolve the one variant as `run` does. The manifest's notes say which settings and triggers are off."""
    _check_workspace(own)
    layers = layers_of(request)
    given = merge(RunSettings, layers)
    settings = RunSettings.model_construct(**{key: value for key, value in given if key in _USED_KEYS})
    if given.replay:
        raise BadInput("a proxy cannot replay a run. Remove `replay`.")
    task = Task(id=own.task_id or own.out.name, steps=(Step(prompt="", graders=()),))
    suite = Suite(
        name="serve-takeover",
        format=PROXY_FORMAT,
        tasks=(task,),
        defaults={"agent": "command"},
        agent_defaults={"command": {"command": "# another runner starts it"}},
    )
    resolved = resolve_variants(LoadedSuite(request, settings, suite, layers, frozenset()), finds_programs=False)
    if len(resolved) > 1:
        names = ", ".join(repr(item.variant.name) for item in resolved)
        raise BadInput(f"a proxy serves one variant, and the settings give {names}. Choose one with --variant.")
    variant, off = _with_usable_triggers(resolved[0].variant, own)
    notes = [*_unused_keys([*layers, resolved[0].table]), *off]
    suite = suite.model_copy(update={"notes": tuple(notes)})
    plan = _ProxyPlanner(run_id, scratch).assemble(request, settings, suite, [(variant, [task])])
    readiness.refuse(readiness.problems(plan))
    return plan


def _check_workspace(own: ProxySettings) -> None:
    if own.workspace and not own.workspace.is_dir():
        raise BadInput(f"{own.workspace}: is not a folder. Give --workspace the folder that the agent works in.")
    if own.workspace and own.out.is_relative_to(own.workspace):
        raise BadInput(
            f"{own.out}: lies in the workspace, where the proxy's own files would look like the agent's edits. "
            "Choose another --out."
        )


def _with_usable_triggers(variant: Variant, own: ProxySettings) -> tuple[Variant, list[str]]:
    """Return the variant without the triggers that cannot be judged, and a note if there are any."""
    if not (takeover := variant.takeover):
        raise BadInput("a proxy needs the student as --model, and a --teacher or --takeover P3. Add them.")
    if variant.simulated:
        raise BadInput("a simulated model needs a task's reference, and a proxy has none. Name a real model.")
    rules = takeover.rules
    off = [name for name in rules.triggers if name not in _BLIND_TRIGGERS]
    if own.workspace or takeover.kind == "P1" or not off:
        return variant, []
    left = tuple(name for name in rules.triggers if name in _BLIND_TRIGGERS)
    note = f"Without --workspace no change to a file is seen, so these triggers are off: {', '.join(off)}."
    if takeover.kind == "P2" and not (left or rules.takeover_turn or rules.force_takeover_at):
        raise BadInput(f"{note} Nothing else would hand off. Add --workspace DIR, or set takeover_turn.")
    takeover = takeover.model_copy(update={"rules": rules.model_copy(update={"triggers": left})})
    return variant.model_copy(update={"takeover": takeover}), [note]


def _unused_keys(layers: Sequence[Layer]) -> list[str]:
    unused = sorted({key for layer in layers for key in layer.values} - _USED_KEYS)
    return [f"A proxy starts and grades no agent, so it does not use: {', '.join(unused)}."] if unused else []
