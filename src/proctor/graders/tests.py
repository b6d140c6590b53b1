"""Grading by the results of single tests, from the runner's report."""

from collections.abc import Iterator, Sequence

from proctor.core.errors import BadInput, Fault
from proctor.core.facts import GradeFacts
from proctor.core.records import Check, Grade
from proctor.core.task import Step
from proctor.core.text import count, some
from proctor.core.values import Texts
from proctor.graders.command.base import RunningGrader, RunOptions
from proctor.graders.command.runs import Run, Runs

_STORED_CHECKS = 200
_NAMED_TESTS = 5
_NO_REPORT = "It must write JUnit XML, or the lines of `go test -json`, to $PROCTOR_TEST_REPORT."


class TestsGraderOptions(RunOptions):
    fail_to_pass: Texts = ()
    """The tests that the work must make pass, each as `classname::name`."""
    pass_to_pass: Texts = ()
    """The tests that must still pass. With neither list, all the tests count that pass for the reference."""


class TestsGrader(RunningGrader):
    Options = TestsGraderOptions
    options: TestsGraderOptions
    reads_report = True

    @property
    def _listed(self) -> list[str]:
        return list(dict.fromkeys((*self.options.fail_to_pass, *self.options.pass_to_pass)))

    def check(self, step: Step) -> None:
        if not (self._listed or step.has_reference):
            raise BadInput(
                "the tests grader cannot tell which tests decide. List them in fail_to_pass and pass_to_pass, "
                "or add a reference: expected/, solution.patch or solution/solve.sh."
            )

    async def verdict(self, run: Run, runs: Runs) -> Grade:
        if not run.results:
            await _require_report(runs)
        names = self._listed or await _passed_by_reference(runs)
        checks = [run.results.get(name) or Check(name=name, status="failed", message="did not run") for name in names]
        bad = [check for check in checks if check.status != "passed"]
        if not bad:
            summary = f"{count(len(checks), 'deciding test')} passed"
            return Grade(grader="tests", passed=True, summary=summary, checks=tuple(checks[:_STORED_CHECKS]))
        old = await self._passed_before(runs)
        unfixed, broken = [c for c in bad if c.name not in old], [c for c in bad if c.name in old]
        shown = [*map(_as_failure, unfixed + broken), *(check for check in checks if check.status == "passed")]
        facts = GradeFacts(diagnosis="not_fixed" if unfixed else "broke_other_tests")
        return Grade(
            grader="tests",
            passed=False,
            summary="; ".join(self._findings(run, unfixed, broken)),
            facts=facts.stored(deciding_tests=len(checks), not_fixed=len(unfixed), broken=len(broken)),
            checks=tuple(shown[:_STORED_CHECKS]),
        )

    async def _passed_before(self, runs: Runs) -> set[str]:
        if self._listed:
            return set(self.options.pass_to_pass) - set(self.options.fail_to_pass)
        return set((await runs.of_untouched()).passed)

    def _findings(self, run: Run, unfixed: Sequence[Check], broken: Sequence[Check]) -> Iterator[str]:
        if run.finished.exit_code is None:
            yield f"no result within {self.options.timeout:g} s"
        elif not run.results:
            yield f"no test was reported (exit code {run.finished.exit_code})"
        if unfixed:
            yield f"not fixed: {some([check.name for check in unfixed], _NAMED_TESTS)}"
        if broken:
            yield f"broke: {some([check.name for check in broken], _NAMED_TESTS)}"


def _as_failure(check: Check) -> Check:
    if check.status != "skipped":
        return check
    return Check(name=check.name, status="failed", message=f"skipped: {check.message}".removesuffix(": "))


async def _passed_by_reference(runs: Runs) -> list[str]:
    reference = await runs.of_reference()
    # A run that was cut short would leave tests out, and so make the task easier.
    if reference.finished.exit_code is None or reference.was_killed:
        raise Fault(
            f"the tests did not end for the reference. Raise the grader's timeout. {reference.ending}", retry=False
        )
    if not reference.passed:
        raise Fault(
            "no test passes for the reference, so none can decide the verdict. "
            f"Fix the reference or the grader's command. {reference.ending}",
            retry=False,
        )
    return reference.passed


async def _require_report(runs: Runs) -> None:
    """Raise `Fault` if the command reports no test even without the agent's work."""
    other = await (runs.of_reference() if runs.has_reference else runs.of_untouched())
    # Unsolved code may well not compile, or hang, so without a reference only a clean exit shows a broken command.
    if not other.results and (runs.has_reference or other.finished.exit_code == 0):
        raise Fault(f"the grader's command reports no test. {_NO_REPORT} {other.ending}", retry=False)
