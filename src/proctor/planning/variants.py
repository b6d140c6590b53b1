"""From layers of settings to variants: the cross product, each one's name, and every default filled in."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from proctor.agents import AGENTS, Agent, agent_for
from proctor.core.errors import BadInput
from proctor.core.manifest import TABLES_FACTOR, RunRequest
from proctor.core.skill_evals import FACTOR as SUITE_FACTOR
from proctor.core.task import Install, Suite, SuiteVariant, Task
from proctor.core.userfiles import matching
from proctor.core.values import Names, Settings, Texts
from proctor.core.variant import Model, ModelSettings, Takeover, TakeoverRules, Variant
from proctor.planning.customizations import CustomizationSettings, read_customizations, refuse_unsupported
from proctor.planning.factors import combinations
from proctor.planning.replay import RecordedRun
from proctor.planning.settings import Layer, RunSettings, VariantSettings, merge
from proctor.suites import READERS
from proctor.suites.filters import TaskFilter
from proctor.takeover import settings as takeovers


def _as_tool_sets(value: object) -> object:
    """Return a list of tool sets. `"a,b"` and `["a", "b"]` are one; `["a,b", "a,c"]` and nested lists are several."""
    several = isinstance(value, list) and any(isinstance(item, list) or "," in str(item) for item in value)
    return value if several else [value]


class Choices(Settings):
    """The settings that can have several values, each of which makes a variant."""

    agent: Texts = Field(default=("builtin",), min_length=1)
    """The agent. A list gives one variant for each."""
    model: Texts = ()
    """The model, as `provider/name`. A list gives one variant for each."""
    tools: Annotated[tuple[Names, ...], BeforeValidator(_as_tool_sets)] = ()
    """The only tools that the model is offered, such as `"read,replace"`. Several sets give one variant for each."""


class _Named(Settings):
    name: str | None = Field(default=None, pattern=r"\S")


class Replaying(Settings):
    replay_ignore: Annotated[
        tuple[re.Pattern[str], ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
    ] = ()
    """Regular expressions for text that may differ between a recording and its replay."""


class _Pick(NamedTuple):
    agent: str
    model: str | None
    tools: tuple[str, ...] | None


@dataclass(frozen=True)
class Resolved:
    variant: Variant
    table: Layer
    """Its [[variants]] table with its levels' settings, which may filter the tasks."""
    levels: Mapping[str, str] = field(default_factory=dict)
    tag: str | None = None
    """For one of the suite's own variants, the tag of the tasks that it runs."""

    def tasks_among(self, tasks: Iterable[Task], chosen: Container[str]) -> list[Task]:
        return [task for task in tasks if task.id in chosen and (self.tag is None or self.tag in task.tags)]


VARIANT_KEYS = frozenset(
    {*Choices.model_fields, *VariantSettings.model_fields, *ModelSettings.model_fields, *takeovers.KEYS}
    | {*Replaying.model_fields, *CustomizationSettings.model_fields}
)


def resolve(
    settings: RunSettings,
    suite: Suite,
    experiment: Layer,
    flags: Layer,
    request: RunRequest,
    *,
    finds_programs: bool = True,
) -> list[Resolved]:
    """Return the variants. Without `finds_programs`, their agents need not be on this machine."""
    recorded = RecordedRun(settings.replay) if settings.replay else None
    crossed = combinations(settings, experiment)
    if suite.variants and SUITE_FACTOR in settings.factors:
        raise experiment.error(f"factors.{SUITE_FACTOR}: the suite has a factor of that name. Choose another.")
    named: list[_Candidate] = []
    for combination in crossed:
        entries = [
            _VariantTable(settings, suite, experiment, table, flags, recorded, request) for table in combination.tables
        ]
        named += (
            _Candidate(name, entry, pick, {**entry.own_level, **combination.levels})
            for name, entry, pick in _named_picks(entries, combination.label)
        )
    if suite.variants:
        named = [item.as_version(own, is_alone=len(named) == 1) for item in named for own in suite.variants]
    names = Counter(item.name for item in named)
    for name, times in names.items():
        if times > 1:
            raise experiment.error(f"{times} variants are called {name!r}. Give each its own name.")
    chosen = set(matching("variant", settings.variant, names) if settings.variant else names)
    resolved = [item.resolved(finds_programs) for item in named if item.name in chosen]
    if not settings.variant and not any(item.variant.takeover for item in resolved):
        tables = [table for combination in crossed for table in combination.tables]
        _refuse_idle_takeover_keys([flags] if "agent" in flags.values else [flags, *tables, experiment])
    return resolved


class _Candidate(NamedTuple):
    """A variant that has its name, but whose files have not been read yet."""

    name: str
    entry: "_VariantTable"
    pick: _Pick
    levels: Mapping[str, str]
    own: SuiteVariant | None = None

    def as_version(self, own: SuiteVariant, *, is_alone: bool) -> "_Candidate":
        """Combine the variant with one of the suite's own variants, whose name goes first."""
        name = own.name if is_alone else f"{own.name} {self.name}"
        return self._replace(name=name, levels={**self.levels, SUITE_FACTOR: own.name}, own=own)

    def resolved(self, finds_programs: bool) -> Resolved:
        variant = self.entry.variant(self.pick, self.name, self.own, finds_programs)
        return Resolved(variant, self.entry.table, self.levels, self.own.tag if self.own else None)


def _named_picks(entries: Sequence["_VariantTable"], levels: str) -> Iterator[tuple[str, "_VariantTable", _Pick]]:
    """Yield a name for each variant of one combination of levels, with its table and its pick.

    Each name ends in the levels. If only one variant has those, they are its whole name.
    """
    picks = [(entry, pick) for entry in entries for pick in entry.picks]
    unnamed = list(dict.fromkeys(pick for entry, pick in picks if not entry.name))
    for entry, pick in picks:
        if entry.name:
            name = f"{entry.name} {_label(pick, entry.picks)}" if len(entry.picks) > 1 else entry.name
        elif levels and len(picks) == 1 and not entry.takeover_label(pick):
            name = ""
        else:
            name = _label(pick, unnamed) + entry.takeover_label(pick)
        yield " ".join(filter(None, [name, levels])), entry, pick


def _refuse_idle_takeover_keys(layers: Sequence[Layer]) -> None:
    if any(layer.values.get("takeover") == "off" for layer in layers):
        return
    for layer in layers:
        for key in sorted(layer.values.keys() & takeovers.KEYS):
            raise layer.error(f"{key!r} has no effect, as no variant has both a --model and a --teacher. Add them.")


def refuse_unknown(layer: Layer, known: set[str]) -> None:
    """Raise `BadInput` for an unknown key. One that belongs elsewhere gets its own message."""
    for key in sorted(layer.values.keys() - known):
        if key in RunSettings.model_fields:
            raise layer.error(f"{key!r} is a setting of the whole run. Move it above the first table.")
        if owner := next((name for name in AGENTS.names() if key in AGENTS.load(name).Options.model_fields), None):
            raise layer.error(f"{key!r} is a setting of the {owner} agent. Choose that agent, or remove it.")
        if formats := [name for name in READERS.names() if key in READERS.load(name).Options.model_fields]:
            raise layer.error(f"{key!r} is a setting of a suite in the {' or '.join(formats)} format. Remove it here.")
    layer.refuse_unknown(known)


class _VariantTable:
    """Resolves one [[variants]] table into variants. A run with no such table has an empty one."""

    def __init__(
        self,
        settings: RunSettings,
        suite: Suite,
        experiment: Layer,
        table: Layer,
        flags: Layer,
        recorded: RecordedRun | None,
        request: RunRequest,
    ) -> None:
        self._request = request
        self._settings, self._suite, self._experiment, self._flags = settings, suite, experiment, flags
        self.table = table
        self.name = merge(_Named, [table]).name
        self.own_level = {TABLES_FACTOR: self.name} if self.name else {}
        self._recorded = recorded
        given = merge(Choices, [Layer(suite.defaults), experiment, table, flags]).model
        self._inherited = recorded.models(self.name) if recorded and not given else {}
        self.picks = list(dict.fromkeys(self._all_picks()))
        options = {key for pick in self.picks for key in AGENTS.load(pick.agent).Options.model_fields}
        if "agent" in flags.values:
            # The table was written for its own agent, which the flag has displaced.
            own = merge(Choices, [Layer(suite.defaults), experiment, table]).agent
            options |= {key for name in own for key in AGENTS.load(name).Options.model_fields}
        refuse_unknown(table, {"name", *VARIANT_KEYS, *TaskFilter.model_fields, *options})

    def variant(self, pick: _Pick, name: str, own: SuiteVariant | None, finds_programs: bool) -> Variant:
        kind = AGENTS.load(pick.agent)
        layers = self._layers(pick.agent, pick.model)
        common = merge(VariantSettings, layers)
        variant = Variant(
            **dict(common)
            | {
                "install": tuple(Install.scan(i.source, i.target, f"variant {name}") for i in common.install),
                "require_edit": common.require_edit and kind.model_use != "never",
            },
            name=name,
            agent=pick.agent,
            model=model_named(pick.model, merge(ModelSettings, layers)) if pick.model else None,
            tools=pick.tools,
            options=merge(kind.Options, layers).model_dump(mode="json"),
        )
        customizations = merge(CustomizationSettings, layers)
        try:
            variant = variant.model_copy(update=read_customizations(customizations, kind))
            variant = _as_own(variant, own, self._suite) if own else variant
            refuse_unsupported(agent := agent_for(variant))
            facts = agent.facts() if finds_programs else {}
        except BadInput as error:
            raise self._error(error) from None
        variant = variant.model_copy(update={"facts": facts, "takeover": self._takeover(variant, layers)})
        ignored = merge(Replaying, layers).replay_ignore
        return self._recorded.attach(variant, ignored) if self._recorded else variant

    def takeover_label(self, pick: _Pick) -> str:
        """Return the takeover's part of a name, so that a teacher's passes are not credited to the student."""
        choice = merge(takeovers.TakeoverChoice, self._layers(pick.agent, pick.model))
        if not (pick.model and choice.kind):
            return ""
        return " P3" if choice.kind == "P3" else f" {choice.kind} {choice.teacher}"

    def _takeover(self, variant: Variant, layers: Sequence[Layer]) -> Takeover | None:
        choice, rules = merge(takeovers.TakeoverChoice, layers), merge(TakeoverRules, layers)
        if not (variant.model and choice.kind):
            return None
        teacher = self._teacher(choice.teacher.strip(), layers) if choice.teacher else None
        try:
            return takeovers.takeover_of(choice, rules, variant.agent, variant.model, teacher)
        except BadInput as error:
            raise self._error(error) from None

    def _teacher(self, ref: str, layers: Sequence[Layer]) -> Model:
        """Build the teacher from its [models] table and the teacher_ keys. It shares no setting with the student."""
        prefix = takeovers.TEACHER_PREFIX
        own = [
            Layer(
                {key.removeprefix(prefix): value for key, value in layer.values.items() if key.startswith(prefix)},
                f"{layer.where}: teacher".removeprefix(": "),
            )
            for layer in layers
        ]
        return model_named(ref, merge(ModelSettings, [self._model_layer(ref), *own]))

    def _model_layer(self, ref: str | None) -> Layer:
        settings = self._settings.models.get(ref or "")
        return Layer(settings.model_dump(exclude_unset=True) if settings else {})

    def _recorded_layer(self, ref: str | None) -> Layer:
        """Return a recorded model's settings, for a replay that names no model."""
        if model := self._inherited.get(ref or ""):
            return Layer(
                model.model_dump(exclude={"provider", "name"}, exclude_defaults=True) | {"stream": model.stream}
            )
        return Layer({"model": list(self._inherited)} if self._inherited else {})

    def _error(self, message: object) -> BadInput:
        return (self.table if self.table.where else self._experiment).error(message)

    def _all_picks(self) -> Iterator[_Pick]:
        given = [Layer(self._suite.defaults), self._experiment, self.table, self._flags]
        for agent in merge(Choices, given).agent:
            kind: type[Agent] = AGENTS.load(agent)
            choices = merge(Choices, self._layers(agent, None))
            if kind.model_use == "required" and not choices.model:
                can_simulate = all(step.expected is not None for task in self._suite.tasks for step in task.steps)
                fix = f"Add --model provider/name{', or sim/perfect for a simulated run' if can_simulate else ''}."
                if any("command" in layer.values for layer in given):
                    fix = "To run the command instead, add --agent command."
                raise self._error(f"the {agent} agent needs a model. {fix}")
            models = choices.model if kind.model_use != "never" else ()
            tool_sets = [tuple(dict.fromkeys(tools)) for tools in choices.tools] if kind.takes_tools else []
            for model, tools in product(models or (None,), (*tool_sets,) or (None,)):
                yield _Pick(agent, model and model.strip(), tools)

    def _layers(self, agent: str, model: str | None) -> list[Layer]:
        given = {key for layer in (self._experiment, self.table, self._flags) for key in layer.values}
        return [
            Layer(self._request.agent_defaults.get(agent, {})),
            Layer(self._recorded.prompt_defaults(agent) if self._recorded else {}),
            Layer(AGENTS.load(agent).defaults),
            self._recorded_layer(model),
            Layer(self._suite.defaults),
            # A default text gives way to the user's file, as system_prompt does to system_prompt_file.
            Layer(self._suite.agent_defaults.get(agent, {})).without(k[:-5] for k in given if k.endswith("_file")),
            Layer((self._request.suite_defaults or {}).get(agent, {})).without(
                self._recorded.newer_defaults(agent) if self._recorded else ()
            ),
            self._experiment,
            self._model_layer(model),
            self.table,
            self._flags,
        ]


def _as_own(variant: Variant, own: SuiteVariant, suite: Suite) -> Variant:
    """Add the skills that the suite tests to those that the user gives every variant."""
    if both := sorted({skill.name for skill in variant.skills} & {task.skill for task in suite.tasks}):
        raise BadInput(
            f"`skills` has {both[0]}, which the suite tests by giving it to some variants and not to others. "
            "Remove it from `skills`."
        )
    tested = own.skills if AGENTS.load(variant.agent).model_use != "never" else ()
    skills = (*variant.skills, *(skill.model_copy(update={"is_tested": True}) for skill in tested))
    turns = min(filter(None, [variant.max_turns, own.max_turns]), default=None)
    return variant.model_copy(update={"skills": skills, "max_turns": turns})


def model_named(ref: str, settings: ModelSettings) -> Model:
    if "," in ref:
        raise BadInput(f"the model {ref!r} holds a comma. For several, repeat --model, or give `model` a list.")
    provider, _, name = ref.partition("/")
    if not provider or not name:
        raise BadInput(f"the model {ref!r} must be written provider/name, such as openai/{ref.strip('/')}.")
    return Model(provider=provider, name=name, **dict(settings))


def _label(pick: _Pick, among: Sequence[_Pick]) -> str:
    """Return the label that tells a variant from its siblings."""
    tool_sets = {other.tools for other in among if other.tools is not None}
    parts = []
    if len({other.agent for other in among}) > 1 or len(among) == 1:
        parts.append(pick.agent)
    if pick.model and (len({other.model for other in among} - {None}) > 1 or len(among) == 1):
        parts.append(pick.model)
    if pick.tools is not None and len(tool_sets) > 1:
        shared = set.intersection(*map(set, tool_sets))
        if shared in map(set, tool_sets):
            # One set has nothing of its own, and a short name beside its full one would mislead.
            shared = set()
        parts.append("+".join(tool for tool in pick.tools if tool not in shared) or "no tools")
    return " ".join(parts) or pick.agent
