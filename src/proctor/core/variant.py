"""A variant: an agent, a model, tools and settings, with every default filled in."""

import re
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator

from proctor.core.customizations import Instructions, McpServer, Skill
from proctor.core.network import Network
from proctor.core.task import Install
from proctor.core.trees import Tree
from proctor.core.userfiles import unknown
from proctor.core.values import Duration, Names, Settings, Value

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh"]
Cloud = Literal["azure", "bedrock", "vertex"]

VARIABLE_IN_TEXT = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_SECRET_NAME = re.compile(r"(authorization|auth|cookie|key|password|secret|^sig|signature|token)$", re.IGNORECASE)


class Price(Settings):
    """US dollars per million tokens. Cached tokens cost as much as input unless they are priced."""

    input: float = Field(ge=0)
    """US dollars for a million input tokens."""
    output: float = Field(ge=0)
    """US dollars for a million output tokens."""
    cache_read: float | None = Field(default=None, ge=0)
    """US dollars for a million tokens read from the cache. By default the input price."""
    cache_write: float | None = Field(default=None, ge=0)
    """US dollars for a million tokens written to the cache. By default the input price."""


class Provider(Settings):
    """A server of models. Only the names of the variables that hold its secrets are ever stored."""

    base_url: str | None = None
    """The server's address, without `/chat/completions`."""
    api_key_env: str | None = Field(default=None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The name of the environment variable that holds the key. A provider of your own needs none."""
    protocol: str | None = None
    """`chat`, `responses`, `messages` or `gemini`. By default `chat`, or that of a provider that Proctor knows."""
    http_retries: int = Field(default=5, ge=0)
    """How often a call is sent again after an outage."""
    concurrency: int | None = Field(default=None, ge=1)
    """The most calls at a time. With or without it, a 429 reply lowers the number for a while."""
    idle_timeout: Duration = 600
    """How long the server may be silent before a call is given up."""
    headers: dict[str, str] = {}
    """Headers for each request. `${NAME}` stands for an environment variable, whose value is never stored."""
    query: dict[str, str] = {}
    """Query parameters for each request, with `${NAME}` as in `headers`."""
    cloud: Cloud | None = None
    """The cloud whose routes and credentials to use with this `base_url`."""

    @property
    def variables(self) -> list[str]:
        """The names of the environment variables that its headers and query refer to."""
        return [
            name for text in (*self.headers.values(), *self.query.values()) for name in VARIABLE_IN_TEXT.findall(text)
        ]

    @field_validator("headers", "query", mode="before")
    @classmethod
    def _takes_numbers(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        return {name: str(value) if type(value) in (int, float) else value for name, value in given.items()}

    @field_validator("headers", "query")
    @classmethod
    def _names_its_secrets(cls, given: dict[str, str]) -> dict[str, str]:
        for name, value in given.items():
            if not re.fullmatch(r"[\w$.-]+", name, re.ASCII) or not (value.isascii() and value.isprintable()):
                raise ValueError(f"{name!r} or its value holds characters that HTTP does not allow.")
            if _SECRET_NAME.search(name) and not VARIABLE_IN_TEXT.search(value):
                raise ValueError(f'the value of {name} would be stored. Name a variable: {name} = "${{MY_KEY}}".')
        return given

    @field_validator("base_url")
    @classmethod
    def _holds_no_secret(cls, url: str | None) -> str | None:
        if url and "@" in urlsplit(url).netloc:
            raise ValueError("a password in the URL would be stored. Name a variable in api_key_env.")
        return url


class ModelSettings(Settings):
    thinking: Thinking | None = None
    """How much the model reasons. Proctor translates the level for each protocol."""
    temperature: float | None = Field(default=None, ge=0)
    """The sampling temperature. It is sent only when set."""
    max_output_tokens: int | None = Field(default=None, gt=0)
    """The most tokens in each reply."""
    stream: bool = False
    """Whether the built-in agent asks for streamed replies. A stored run goes on as it began."""
    extra: dict[str, JsonValue] = {}
    """Further fields for each request."""
    price: Price | None = None
    """The model's price, in place of the listed one. A model on your own server has no cost without it."""


class Model(ModelSettings):
    provider: str
    name: str

    @property
    def ref(self) -> str:
        return f"{self.provider}/{self.name}"

    @property
    def simulated(self) -> bool:
        return self.provider == "sim"


TakeoverKind = Literal["P1", "P2", "P3"]
TRIGGERS = ("loop", "wrong_step", "stall", "no_change", "near_limit", "turn")
TRIGGER_LETTERS = {"L": "loop", "W": "wrong_step", "S": "stall"}
"""The original takeover proxy's one-letter names for triggers. They are accepted, and never stored."""


class TriggerRules(Settings):
    """When the student hands off."""

    triggers: Names = TRIGGERS[:3]
    """The signs of trouble that cause a handoff."""
    loop_repeats: int = Field(default=1, ge=1)
    """How often a call must be repeated, with the same result, before `loop` fires."""
    loop_spans_undone_edits: bool = False
    """Count a call as repeated even if files were changed and changed back in between."""
    wrong_steps: int = Field(default=1, ge=1)
    """How many failed tool calls or test runs make `wrong_step` fire."""
    spare_new_tests: bool = False
    """Do not count a failed test run while the student has changed only tests."""
    stall_window: int = Field(default=20, ge=1)
    """After how many turns without a changed file `stall` fires."""
    near_limit_share: float = Field(default=0.9, gt=0, le=1)
    """The share of `prefix_limit` at which `near_limit` fires."""
    takeover_turn: tuple[int, int] | None = None
    """The request at which `turn` fires, or the first and last from which one is drawn."""

    @field_validator("triggers")
    @classmethod
    def _are_known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in (*TRIGGERS, *TRIGGER_LETTERS):
                raise ValueError(unknown("trigger", name, (*TRIGGERS, *TRIGGER_LETTERS)))
        return tuple(TRIGGER_LETTERS.get(name, name) for name in names)

    @field_validator("takeover_turn", mode="before")
    @classmethod
    def _is_a_range(cls, value: object) -> object:
        match [value, value] if isinstance(value, int) else value:
            case None:
                return None
            case [int(first), int(last)] if 2 <= first <= last:
                return first, last
        raise ValueError(f"write a request from 2 on, or a range such as [2, 10], not {value!r}.")


class TakeoverRules(TriggerRules):
    """The triggers, a forced handoff, and how much each phase may spend."""

    force_takeover_at: int | None = Field(default=None, ge=2)
    """Hand off at this request, to test a set-up. Training exports leave such trials out."""
    max_student_turns: int | None = Field(default=None, ge=1)
    """Stop the agent after this many calls to the student."""
    max_teacher_turns: int | None = Field(default=None, ge=1)
    """Stop the agent after this many calls to the teacher."""
    max_student_cost: float | None = Field(default=None, gt=0)
    """Stop the agent when the student has cost this many US dollars."""
    max_teacher_cost: float | None = Field(default=None, gt=0)
    """Stop the agent when the teacher has cost this many US dollars."""


class Takeover(Value):
    """A variant's takeover settings.

    In P1 the teacher answers throughout, in P2 the student hands off to the teacher, and in P3 the student answers
    throughout and triggers are only logged.
    """

    kind: TakeoverKind
    teacher: Model | None = None
    tokenizer: str | None = None
    """The student's tokenizer: a folder, or an id on the Hugging Face Hub."""
    tokenizer_files: dict[str, str] = {}
    """The SHA-256 of each of the tokenizer's files."""
    prefix_limit: int | None = None
    rules: TakeoverRules


class Recording(Value):
    """The run whose replies answer a variant, in place of its model."""

    run: str
    files: Tree
    variant: str
    """The name of the recorded variant in that run."""
    ignored: tuple[str, ...] = ()
    """Patterns of further text that may differ from the recording."""


class Variant(Value):
    name: str
    agent: str
    model: Model | None = None
    tools: tuple[str, ...] | None = None
    require_edit: bool = False
    auto_format: bool = Field(default=False, exclude_if=lambda is_on: not is_on)
    """Whether Prettier formats the workspace between steps."""
    timeout: float | None = None
    """Seconds for each step, in place of the task's own limit."""
    max_turns: int | None = None
    tries: int | None = Field(default=None, exclude_if=lambda tries: tries is None)
    """The number of tries, in place of the task's own."""
    max_trial_tokens: int | None = None
    max_trial_cost: float | None = None
    network: Network | None = None
    """The agent's network, in place of the task's own."""
    install: tuple[Install, ...] = ()
    options: dict[str, JsonValue] = {}
    """The settings that only this agent has."""
    facts: dict[str, str] = {}
    """What the agent found when the run started: versions, and hashes of its files."""
    takeover: Takeover | None = Field(default=None, exclude_if=lambda value: value is None)
    replay: Recording | None = Field(default=None, exclude_if=lambda value: value is None)
    instructions: Instructions | None = Field(default=None, exclude_if=lambda value: value is None)
    skills: tuple[Skill, ...] = Field(default=(), exclude_if=lambda skills: not skills)
    mcp_servers: dict[str, McpServer] = Field(default={}, exclude_if=lambda servers: not servers)
    repo_instructions: bool = Field(default=True, exclude_if=bool)
    """Whether the repository's own instruction files stay in the workspace."""

    @property
    def customization_files(self) -> list[Tree]:
        """The files of its skills and its MCP servers."""
        servers = (tree for server in self.mcp_servers.values() for tree in server.files.values())
        return [*(skill.files for skill in self.skills), *servers]

    @property
    def models(self) -> tuple[Model, ...]:
        """Every model that this variant may call."""
        student = None if self.takeover and self.takeover.kind == "P1" else self.model
        return tuple(filter(None, [student, self.takeover.teacher if self.takeover else None]))

    @property
    def live_models(self) -> tuple[Model, ...]:
        """The models that are called at a provider, and so may need a key and cost money."""
        return () if self.replay else tuple(model for model in self.models if not model.simulated)

    @property
    def simulated(self) -> bool:
        return any(model.simulated for model in self.models)
