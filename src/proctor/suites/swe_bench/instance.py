"""The fields that an instance adds to its step."""

from typing import Literal

from proctor.core.errors import BadInput
from proctor.core.task import Environment, Extension, Step
from proctor.core.values import Json
from proctor.store import hashes


class Instance(Extension):
    """How an instance is graded."""

    hooks = "proctor.suites.swe_bench.hooks:SweBenchHooks"

    environment: Environment
    """The environment of the fresh container, in which the patch is applied and the script is run."""
    script: str
    test_patch: str = ""
    timeout: float
    parser: str
    """The name of swebench's log parser, or of swesmith's profile."""
    rules: Literal["pass_and_fail", "fail_only", "smith"]
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]

    @classmethod
    def of(cls, step: Step) -> "Instance":
        if not isinstance(step.extension, cls):
            raise BadInput("the swe-bench grader is only for rows of SWE-bench. Use the tests grader.")
        return step.extension

    def environments(self) -> tuple[Environment, ...]:
        return (self.environment,)

    def hashed_keys(self, *, with_grading: bool) -> Json:
        grading = {
            "environment": hashes.environment(self.environment),
            "script": self.script,
            "test_patch": self.test_patch,
            "timeout": float(self.timeout),
            "parser": self.parser,
            "rules": self.rules,
            "fail_to_pass": self.fail_to_pass,
            "pass_to_pass": self.pass_to_pass,
        }
        return {"verifier": grading} if with_grading else {}
