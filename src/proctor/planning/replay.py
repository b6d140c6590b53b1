"""Pairing a plan's trials with those of a recorded run."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from proctor.agents import agent_for
from proctor.core.errors import BadInput, DamagedJournal
from proctor.core.manifest import Manifest
from proctor.core.records import TrialKey
from proctor.core.task import Task
from proctor.core.trees import Tree
from proctor.core.variant import Model, Recording, Variant
from proctor.graders import grader_for
from proctor.store.directory import RunDirectory

_SHAPES_REPLIES = ("thinking", "temperature", "max_output_tokens", "extra")
_LIVE = "A live run is needed for that."


class RecordedRun:
    def __init__(self, path: Path) -> None:
        self._directory = RunDirectory(path)
        self._manifest = self._directory.manifest
        self._variants = {planned.variant.name: planned.variant for planned in self._manifest.variants}
        if not self.models(None):
            raise self._error("called no model, so it has no replies to replay. Name another run.")

    def models(self, variant_name: str | None) -> dict[str, Model]:
        """Return the recorded model of the variant of this name, or else those of all variants."""
        named = self._variants.get(variant_name or "")
        return {v.model.ref: v.model for v in ([named] if named else self._variants.values()) if v.model}

    def prompt_defaults(self, agent: str) -> dict[str, object]:
        """Return the recorded run's defaults that shape its prompts, since a new run's may differ."""
        return {"read_agents_md": self._manifest.order.agent_defaults.get(agent, {}).get("read_agents_md")}

    def newer_defaults(self, agent: str) -> set[str]:
        """Return the suite's defaults that the recording ran without, and that would change its requests."""
        return {"tools"} - (self._manifest.order.suite_defaults or {}).get(agent, {}).keys()

    def attach(self, variant: Variant, ignored: tuple[re.Pattern[str], ...]) -> Variant:
        if not agent_for(variant).metered:
            raise self._error(
                f"cannot answer {variant.name}, whose model calls would not go through Proctor. Give it a --model."
            )
        if variant.model is None:
            return variant
        recorded = self._counterpart(variant)
        if variant.takeover or recorded.takeover:
            raise self._error(f"cannot be replayed for {variant.name}, as a takeover variant never is. {_LIVE}")
        was, now = _set_up(recorded), _set_up(variant)
        for key in (key for key in now if was[key] != now[key]):
            raise self._error(f"ran {recorded.name} with {key} {was[key]!r}, not {now[key]!r}. {_LIVE}")
        patterns = tuple(pattern.pattern for pattern in ignored)
        recording = Recording(run=self._manifest.id, files=self._files, variant=recorded.name, ignored=patterns)
        return variant.model_copy(update={"replay": recording})

    @cached_property
    def _files(self) -> Tree:
        return Tree.scan(self._directory.path)

    def _counterpart(self, variant: Variant) -> Variant:
        """Find the recorded variant by name, or else by settings, since a generated name depends on the others."""
        if variant.name in self._variants:
            return self._variants[variant.name]
        alike = [v for v in self._variants.values() if (_set_up(v), v.tools) == (_set_up(variant), variant.tools)]
        if len(alike) != 1:
            names = ", ".join(map(repr, self._variants))
            raise self._error(f"has no variant {variant.name!r}, only {names}. Give the flags that it was run with.")
        return alike[0]

    def _error(self, message: str) -> BadInput:
        return BadInput(f"the recording {self._directory.path} {message}")


def refuse_uncovered(manifest: Manifest, tasks: Sequence[Task]) -> None:
    recordings = {p.variant.name: p.variant.replay for p in manifest.variants if p.variant.replay}
    if not recordings:
        return
    for task in tasks:
        if any(grader_for(spec).models for step in task.steps for spec in step.graders):
            raise BadInput(
                f"task {task.id} cannot be replayed, as its judge would call a model. Leave it out with --exclude."
            )
    for key in manifest.trials():
        if recording := recordings.get(key.variant):
            _require_work(RunDirectory(recording.files.root), key._replace(variant=recording.variant))


def _require_work(run: RunDirectory, key: TrialKey) -> None:
    attempt, trial = run.record(key).attempt, f"task {key.task}, variant {key.variant}, repeat {key.repeat}"
    if attempt is None or attempt.outcome != "worked":
        raise BadInput(
            f"the recording {run.path} has no finished work for {trial}. "
            "Plan fewer tasks or repeats, or record it in a live run."
        )
    try:
        run.last_attempt(run.record(key))
    except DamagedJournal as damage:
        raise BadInput(f"the recording {run.path} cannot be replayed for {trial}: {damage} Copy it again.") from None


def _set_up(variant: Variant) -> dict[str, object]:
    """Return the settings that affect a model's replies, but are not part of a recorded request."""
    model = variant.model
    return {"agent": variant.agent, "model": model and model.ref} | {
        key: getattr(model, key, None) for key in _SHAPES_REPLIES
    }
