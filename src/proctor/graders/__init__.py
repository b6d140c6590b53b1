"""The graders, one module each."""

from collections import Counter

from pydantic import Field, StrictBool

from proctor.core.errors import BadInput
from proctor.core.plugins import Registry
from proctor.core.task import GraderSpec, Step
from proctor.core.userfiles import validate
from proctor.core.values import Settings
from proctor.graders.base import Grader

GRADERS: Registry[type[Grader]] = Registry(
    "grader",
    "graders",
    {
        "files": "proctor.graders.files:FilesGrader",
        "command": "proctor.graders.command:CommandGrader",
        "tests": "proctor.graders.tests:TestsGrader",
        "reward": "proctor.suites.harbor.reward:RewardGrader",
        "swe-bench": "proctor.suites.swe_bench.grader:SweBenchGrader",
        "artifacts": "proctor.graders.artifacts:ArtifactsGrader",
        "best_score": "proctor.scored.grader:BestScoreGrader",
        "behaviour": "proctor.graders.behaviour:BehaviourGrader",
        "behavior": "proctor.graders.behaviour:BehaviourGrader",
        "judge": "proctor.graders.judge:JudgeGrader",
    },
)


class SharedOptions(Settings):
    """The settings that every grader has."""

    name: str | None = Field(default=None, pattern=r"^[^\x00-\x1f]*\S[^\x00-\x1f]*$", max_length=200)
    """A name under which the grader's result is also reported as a check."""
    required: StrictBool = True
    """With `false`, the result is reported and does not decide the verdict."""


def grader_for(spec: GraderSpec) -> Grader:
    kind, where = GRADERS.load(spec.type), f"the {spec.type} grader"
    if not spec.settings:
        return kind(validate(kind.Options, {}, where))
    # Another package's grader may have a setting of the same name, which it still gets.
    shared = SharedOptions.model_fields.keys() - kind.Options.model_fields.keys()
    validate(SharedOptions, {key: value for key, value in spec.settings.items() if key in shared}, where)
    return kind(validate(kind.Options, {k: value for k, value in spec.settings.items() if k not in shared}, where))


def checked_graders(step: Step) -> list[Grader]:
    """Return a step's graders. Raises `BadInput` if they cannot grade it."""
    graders = [grader_for(spec) for spec in step.graders]
    for grader in graders:
        grader.check(step)
    if graders and not step.required_graders:
        raise BadInput("every grader has required = false, so nothing decides the verdict. Make one required.")
    for name, times in Counter(spec.check_name for spec in step.graders).items():
        if name and times > 1:
            raise BadInput(f"{times} graders are reported as {name!r}. Give each a different `name`.")
    return graders


def compares_files(spec: GraderSpec) -> bool:
    return spec.type in GRADERS and GRADERS.load(spec.type).compares_files
