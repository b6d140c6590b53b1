"""The fields that a scored task adds to a task: its targets, its evaluator and its limits."""

from proctor.core.scored import Mode
from proctor.core.task import Extension
from proctor.core.trees import Tree
from proctor.core.values import Json, Value
from proctor.store import hashes


class Target(Value):
    """The published result on one instance."""

    instance: str
    metric: str
    value: float
    """The published figure, which is finite and never 0."""
    larger_is_better: bool
    written: str = ""
    """The figure as the package writes it."""

    def describe(self) -> str:
        direction = "larger" if self.larger_is_better else "smaller"
        return f"{self.instance}: {self.metric} {self.value:.10g}, {direction} is better (written {self.written!r})"


class SubmissionLimits(Value):
    """Limits on a trial's submissions. None is no limit."""

    submissions: int | None = None
    failures_in_a_row: int | None = None
    paused_seconds: float | None = None
    """The longest that evaluations may stop the agent's clock for, in all."""


class Scoring(Extension):
    """How a task is scored. Its large trees are for mounting: `Tree.files` would read them whole into memory."""

    hooks = "proctor.scored.hooks:ScoredHooks"
    is_resumable = True

    targets: tuple[Target, ...]
    problem: Tree
    """The task's description and data, which the agent sees read-only at `PROBLEM`."""
    evaluation: Tree
    """The folder with evaluator.py and the ground truth. The agent never sees it."""
    interpreter: str | None = None
    """The Python that runs the evaluator. None is the `python3` of its sandbox."""
    image: str | None = None
    """The image that the evaluator runs in, or None if it needs no container."""
    evaluator_timeout: float = 3600
    mode: Mode = "base"
    paper: dict[str, Tree] = {}
    """The paper's files, by the paths at which the agent sees them read-only. It is empty in `base` mode."""
    caps: SubmissionLimits = SubmissionLimits()
    continuations: int = 0
    """How often an agent that stops with time left is sent back to work."""
    environment: Tree | None = None
    """The folder with the Dockerfile, which is its build context. None when the task needs no image."""
    dockerfile: str | None = None
    """The Dockerfile's name in that folder."""
    warnings: tuple[str, ...] = ()
    """Caveats, such as about targets that were dropped or read unusually. They are no part of the task's hash."""

    @property
    def prompts_again(self) -> bool:
        return self.continuations > 0

    def hidden_trees(self) -> tuple[Tree, ...]:
        return (self.evaluation,)

    def hashed_keys(self, *, with_grading: bool) -> Json:
        limits = hashes.keys(
            submissions=(self.caps.submissions, None),
            failures_in_a_row=(self.caps.failures_in_a_row, None),
            paused_seconds=(self.caps.paused_seconds, None),
        )
        content = hashes.keys(
            targets=([_hashed_target(target) for target in self.targets], hashes.REQUIRED),
            problem=(self.problem.digest, hashes.REQUIRED),
            evaluation=(self.evaluation.digest, hashes.REQUIRED),
            interpreter=(self.interpreter, None),
            image=(self.image, None),
            evaluator_timeout=(float(self.evaluator_timeout), 3600),
            mode=(self.mode, "base"),
            paper=(hashes.trees(self.paper), {}),
            caps=(limits, {}),
            continuations=(self.continuations, 0),
            environment=(hashes.tree(self.environment), None),
            dockerfile=(self.dockerfile, None),
        )
        return {"scoring": content}


def _hashed_target(target: Target) -> Json:
    return hashes.keys(
        instance=(target.instance, hashes.REQUIRED),
        metric=(target.metric, hashes.REQUIRED),
        value=(target.value, hashes.REQUIRED),
        larger_is_better=(target.larger_is_better, hashes.REQUIRED),
        written=(target.written, ""),
    )
