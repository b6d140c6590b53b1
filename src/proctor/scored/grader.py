"""A scored task's grade: the best aggregate among its submissions."""

from proctor.core.errors import Fault
from proctor.core.journal import noted_facts
from proctor.core.records import Grade
from proctor.core.scored import MATCH, MISSING, best_of, series_in, submissions_in
from proctor.core.text import count
from proctor.core.values import Settings
from proctor.graders.base import Evidence, Grader

_UNJUDGED = "Unjudged: the judge was skipped, so a score may come from a shortcut. `proctor regrade` can judge it."
_ALL_FAILED = "In some trials every evaluation failed. Check that the evaluator works: they count as having no score."


class BestScoreGrader(Grader):
    class Options(Settings):
        judged: bool = True
        """Whether a judge follows it."""

    def describe(self) -> str:
        return f"the best submission's aggregate is at least {MATCH:g}" + ("" if self.options.judged else " (unjudged)")

    async def grade(self, evidence: Evidence) -> Grade:
        events = evidence.journal.events()
        submissions = submissions_in(events)
        if series_in(noted_facts(events)) != [(found.seconds, found.aggregate) for found in submissions]:
            raise Fault("the attempt's record and its journal list different submissions", retry=False)
        best, total = best_of(submissions), count(len(submissions), "submission")
        if best is None or best.aggregate is None:
            # As the benchmark counts it. With no score here the trial's would be 0, which equals the published result.
            return Grade(
                grader="best_score",
                passed=False,
                score=MISSING,
                summary=f"no score from {total}",
                output=submissions[-1].error or "" if submissions else "",
                facts={"submissions": len(submissions), "best_submission": None},
                caveats=(_ALL_FAILED,) if submissions else (),
            )
        label = "" if self.options.judged else " (unjudged)"
        return Grade(
            grader="best_score",
            passed=best.aggregate >= MATCH,
            score=best.aggregate,
            summary=f"{best.aggregate:+.6g}, from number {best.number} of {total}{label}",
            output="\n".join(f"{instance}: {gain:+.6g}" for instance, gain in (best.improvements or {}).items()),
            facts={"submissions": len(submissions), "best_submission": best.number},
            caveats=() if self.options.judged else (_UNJUDGED,),
        )
