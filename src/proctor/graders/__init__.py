"""The graders, one module each."""

from proctor.core.plugins import Registry
from proctor.core.task import GraderSpec
from proctor.core.userfiles import validate
from proctor.graders.base import Grader

GRADERS: Registry[type[Grader]] = Registry(
    "grader",
    "graders",
    {
        "files": "proctor.graders.files:FilesGrader",
        "command": "proctor.graders.command:CommandGrader",
        "tests": "proctor.graders.tests:TestsGrader",
        "reward": "proctor.suites.harbor.reward:RewardGrader",
        "artifacts": "proctor.graders.artifacts:ArtifactsGrader",
        "best_score": "proctor.scored.grader:BestScoreGrader",
        "judge": "proctor.graders.judge:JudgeGrader",
    },
)


def grader_for(spec: GraderSpec) -> Grader:
    kind = GRADERS.load(spec.type)
    return kind(validate(kind.Options, spec.settings, f"the {spec.type} grader"))


def compares_files(spec: GraderSpec) -> bool:
    return spec.type in GRADERS and GRADERS.load(spec.type).compares_files
