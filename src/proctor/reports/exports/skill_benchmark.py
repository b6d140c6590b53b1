"""The benchmark.json of a run of skill evals, which skill-creator's viewer reads."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev

from proctor.analysis.report import Report
from proctor.analysis.skills import SkillReport, assertion_results, evals_of
from proctor.analysis.trials import TrialRow
from proctor.core.errors import BadInput
from proctor.core.skill_evals import OLD_SKILL, WITH_SKILL, WITHOUT_SKILL, SkillEval
from proctor.core.text import count, some
from proctor.core.userfiles import unknown
from proctor.core.values import Json, Settings
from proctor.reports.exports import Format, Source, undecided_notes

_FILE = "benchmark.json"
_DELTA_PLACES = {"pass_rate": 2, "time_seconds": 1, "tokens": 0}


class BenchmarkOptions(Settings):
    skill: str | None = None
    """The only skill to export, from a run of several."""
    variant: str | None = None
    """The variant to export, from a run of several models or agents."""


def _write(source: Source, out: Path, options: BenchmarkOptions) -> str:
    report = source.report
    cases = {task: case for task, case in evals_of(report.tasks).items() if case.assertions}
    if not (report.skills and cases):
        raise BadInput(
            "this run has no cases of a skill's evals.json, which skill-benchmark is for. Choose another format."
        )
    skills = sorted({case.skill for case in cases.values()})
    if options.skill is not None:
        if options.skill not in skills:
            raise BadInput(unknown("skill", options.skill, skills))
        skills, cases = [options.skill], {task: case for task, case in cases.items() if case.skill == options.skill}
    roles = _configurations(report.skills, options.variant)
    planned = [row for row in report.trials if row.variant in roles and row.task in cases]
    rows = [row for row in planned if row.decided]
    if not rows:
        raise BadInput("no trial of these cases has a verdict yet. Finish the run with `proctor resume`.")
    numbers = _numbers(cases)
    rows.sort(key=lambda row: (list(roles).index(row.variant), numbers[row.task], row.repeat))
    runs = [_run(row, roles[row.variant], numbers[row.task], cases[row.task]) for row in rows]
    left_out = undecided_notes(len(planned) - len(rows))
    benchmark = {
        "metadata": {
            "skill_name": ", ".join(skills),
            "executor_model": next(
                variant.model or variant.agent for variant in report.variants if variant.name in roles
            ),
            "timestamp": f"{report.created:%Y-%m-%dT%H:%M:%SZ}",
            "evals_run": sorted({run["eval_id"] for run in runs}),
            "runs_per_configuration": 1 + max(row.repeat for row in planned),
        },
        "runs": runs,
        "run_summary": _summary(runs),
        "notes": [*left_out, *_notes(report, report.skills, roles, cases, options.skill)],
    }
    path = out / _FILE if out.is_dir() else out
    path.write_text(json.dumps(benchmark, indent=2) + "\n", encoding="ascii")
    return " ".join([f"Wrote {count(len(runs), 'trial')} to {path}.", *left_out])


def _configurations(found: SkillReport, wanted: str | None) -> dict[str, str]:
    """Return the variant with the skill and then its control, each with its role. The viewer shows only two."""
    choices = [name for name, role in found.roles.items() if role == WITH_SKILL]
    if wanted is not None and wanted not in choices:
        raise BadInput(unknown("variant", wanted, choices))
    if wanted is None and len(choices) != 1:
        advice = f"Choose with --set variant=NAME from {some(choices)}." if choices else "This run has none."
        raise BadInput(f"{_FILE} holds one {WITH_SKILL} variant, and its {WITHOUT_SKILL} or {OLD_SKILL}. {advice}")
    chosen = wanted or choices[0]
    return {name: found.roles[name] for name in (chosen, *(g.control for g in found.gains if g.variant == chosen))}


def _numbers(cases: Mapping[str, SkillEval]) -> dict[str, int]:
    """Return each case's own id if all are distinct numbers. The viewer sorts by them, and writes them unescaped."""
    own = {task: case.id for task, case in cases.items() if isinstance(case.id, int)}
    return own if len(set(own.values())) == len(cases) else {task: number for number, task in enumerate(cases, 1)}


def _run(row: TrialRow, configuration: str, number: int, case: SkillEval) -> Json:
    checks, spend = assertion_results(row, case), row.last_attempt
    passed = sum(bool(check.passed) for check in checks)
    return {
        "eval_id": number,
        "eval_name": case.name if case.name and number == case.id else f"{row.task} {case.name}".strip(),
        "configuration": configuration,
        "run_number": row.repeat + 1,
        "result": {
            "pass_rate": round(passed / len(checks), 4),
            "passed": passed,
            "failed": len(checks) - passed,
            "total": len(checks),
            "time_seconds": round(row.seconds, 2),
            "tokens": spend.usage.total if spend.usage and spend.complete else None,
            "tool_calls": sum(row.tool_calls.values()) if row.observed else None,
            # The viewer calls these crashes.
            "errors": int(row.stop_reason in ("crashed", "out_of_memory")),
        },
        "expectations": [{"text": c.name, "passed": bool(c.passed), "evidence": c.detail} for c in checks],
        "notes": list(row.caveats),
    }


def _summary(runs: Sequence[Json]) -> Json:
    """Sum up each configuration. A measure that is unknown for any of its runs is left out, as the viewer allows."""
    summary: Json = {}
    for name in dict.fromkeys(run["configuration"] for run in runs):
        columns = {key: [run["result"][key] for run in runs if run["configuration"] == name] for key in _DELTA_PLACES}
        summary[name] = {key: _spread(values) for key, values in columns.items() if None not in values}
    first, second = summary.values() if len(summary) == 2 else ({}, {})
    shared = (key for key in _DELTA_PLACES if key in first and key in second)
    return summary | {"delta": {k: f"{first[k]['mean'] - second[k]['mean']:+.{_DELTA_PLACES[k]}f}" for k in shared}}


def _spread(values: Sequence[float]) -> dict[str, float]:
    deviation = stdev(values) if len(values) > 1 else 0.0
    return {"mean": round(fmean(values), 4), "stddev": round(deviation, 4), "min": min(values), "max": max(values)}


def _notes(
    report: Report, found: SkillReport, roles: Mapping[str, str], cases: Mapping[str, SkillEval], skill: str | None
) -> Iterator[str]:
    gains = (gain for gain in found.gains_by_skill if gain.skill == skill) if skill else found.gains
    yield from (gain.sentence for gain in gains if gain.variant in roles)
    for same in found.untelling_assertions:
        if same.variant in roles and same.task in cases:
            yield f"Assertion {same.text!r} of {same.task} passes {same.rate:.0%} in both configurations."
    yield from report.notes


FORMATS = {"skill-benchmark": Format(_write, BenchmarkOptions)}
