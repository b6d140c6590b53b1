"""The rules of a gate that are about a skill's share of assertions passed, and not about whole trials."""

from collections.abc import Collection, Iterator

from proctor.analysis.matchups import Matchup
from proctor.analysis.report import Report
from proctor.analysis.skills import assertion_tallies, evals_of, gains
from proctor.core.errors import BadInput
from proctor.core.skill_evals import CONTROLS, OLD_SKILL, TRIGGERS, WITH_SKILL, WITHOUT_SKILL

_ROUNDING = 1e-9


def refuse_uncheckable(roles: Collection[str], min_score: float | None, min_gain: float | None) -> None:
    """Raise `BadInput` for a gate that could not fail. `roles` are those of a run's variants in a skill's evals."""
    if (min_score is not None or min_gain is not None) and WITH_SKILL not in roles:
        raise BadInput(
            f"--min-score and --min-gain apply to the {WITH_SKILL} variant of a skill's evals, and this run has none. "
            "Leave them out."
        )
    if min_gain is not None and not {WITHOUT_SKILL, OLD_SKILL} & set(roles):
        raise BadInput(f"--min-gain needs {WITHOUT_SKILL} or {OLD_SKILL} to compare with. Add one to --variant.")
    if roles and set(roles) <= CONTROLS:
        raise BadInput(f"only {WITH_SKILL} and {TRIGGERS} are gated, and the run has neither. Add one to --variant.")


def score_failures(report: Report, variant: str, min_score: float | None, min_gain: float | None) -> Iterator[str]:
    """Yield why a variant with the skill fails. Each skill must meet the thresholds by itself."""
    if report.skills is None:
        return
    by_skill = [gain for gain in report.skills.gains_by_skill if gain.variant == variant]
    for gain in (*(gain for gain in report.skills.gains if gain.variant == variant and not gain.skill), *by_skill):
        if gain.verdict == "b_better":
            yield (
                f"{gain.skill or 'the skills'} did worse than {gain.control}, with {gain.score:.1%} of assertions "
                f"passed against {gain.control_score:.1%} (p = {gain.p:.2g})"
            )
    # The trials that have no verdict could still lift a figure.
    if not report.complete:
        return
    for score in (score for score in report.skills.scores if score.variant == variant):
        if min_score is not None and score.score < min_score - _ROUNDING:
            yield f"{score.skill} passes {score.score:.1%} of assertions, under the threshold of {min_score:.1%}"
    for gain in by_skill:
        if min_gain is not None and gain.difference is not None and gain.difference < min_gain - _ROUNDING:
            points, least = gain.difference * 100, min_gain * 100
            yield f"{gain.skill} gains {points:+.1f} points, under the threshold of {least:+.1f}"


def score_regressions(report: Report, variant: str, baseline: Report, earlier: str) -> Iterator[str]:
    """Yield a clear drop in the share of assertions passed, which trials that failed already would not show."""
    evals, old_evals = evals_of(report.tasks), evals_of(baseline.tasks)
    now = assertion_tallies((row for row in report.trials if row.variant == variant), evals)
    before = assertion_tallies((row for row in baseline.trials if row.variant == earlier), old_evals)
    if tasks := {task: (now[task], before[task]) for task in now if task in before}:
        (gain,) = gains([(None, Matchup(variant, earlier, tasks))], evals)
        if gain.verdict == "b_better":
            drop = f"from {gain.control_score:.1%} to {gain.score:.1%}"
            yield f"the share of assertions passed fell {drop} (p = {gain.p:.2g})"
