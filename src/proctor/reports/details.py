"""The rest of a report: the set-up, totals, breakdowns, and each failure."""

from collections.abc import Iterator

from proctor.analysis.batches import SHARED_CONVERSATIONS
from proctor.analysis.causes import CAUSES
from proctor.analysis.report import Group, Report, VariantRow
from proctor.analysis.setups import settings_of
from proctor.analysis.trials import TrialRow
from proctor.core.text import clip, some
from proctor.reports.blocks import Block, Heading, Link, Paragraph, Table, Verbatim
from proctor.reports.numbers import UNKNOWN, dollars, number, pass_rates, percent, seconds, share, span

_LISTED_CHECKS = 10
_EVIDENCE_CHARACTERS = 600
_TITLES = {"category": "Category", "mutation": "Mutation", "difficulty": "Difficulty", "difficulty_score": "Score"}


def details(report: Report) -> Iterator[Block]:
    yield from _set_up(report)
    yield from _totals(report)
    yield from _reliability(report)
    yield from _tool_calls(report)
    for name, title in _TITLES.items():
        yield from _breakdown(report, name, title)
    yield from _tasks(report)
    yield from _steps(report)
    yield from _flaky(report)
    yield from _failed_edits(report)
    yield from _failures(report)


def _set_up(report: Report) -> Iterator[Block]:
    yield Heading("Set-up")
    checkout = report.checkout
    state = {True: "with uncommitted changes", False: "clean", None: "state unknown"}[checkout.dirty]
    yield Paragraph(
        f"Run {report.run}, started {report.created:%Y-%m-%d %H:%M} UTC with Proctor {report.versions['proctor']}. "
        f"Seed {report.seed}. Sandbox: {report.sandbox or 'not needed'}. "
        + (f"Git commit {checkout.commit[:12]}, {state}." if checkout.commit else "Not started in a git checkout.")
    )
    rows = [(v.name, ", ".join(f"{k}={x}" for k, x in settings_of(v.settings).items())) for v in report.variants]
    yield Table(("Variant", "Settings"), rows, labels=2)


def _totals(report: Report) -> Iterator[Block]:
    yield Heading("Totals")
    yield Table(
        ("All attempts", "Input", "Cache read", "Cache write", "Output", "Cost", "Retried"),
        [(v.name, *_usage(v), dollars(v.cost_usd), number(v.retried)) for v in report.variants],
    )
    verified = _verified_differs(report)
    yield Table(
        ("Tasks", "Always pass", "Flaky", "Always fail", "Verified", "Time", "Mean turns", "Files matched", "Indent"),
        [
            (
                v.name,
                *map(number, (v.always_passing, len(v.flaky), v.always_failing)),
                share(v.verified, v.passed + v.failed) if verified else UNKNOWN,
                seconds(v.seconds),
                number(v.per_trial.turns, 1),
                number(v.per_trial.files_matched, 1),
                number(v.per_trial.indent_score, 2),
            )
            for v in report.variants
        ],
    ).without_empty_columns()
    for variant in report.variants:
        if stops := [f"{n} {reason}" for reason, n in variant.stop_reasons.items() if reason != "finished"]:
            yield Paragraph(f"{variant.name} stopped early, and was graded on what it left: {', '.join(stops)}.")


def _verified_differs(report: Report) -> bool:
    """Say whether any trial's work was right, and failed only for the tools that it used."""
    return any(variant.verified != variant.passed for variant in report.variants)


def _reliability(report: Report) -> Iterator[Block]:
    rows = [
        (v.name, str(k), number(v.tasks_at_k[k]), percent(v.pass_at_k[k]), percent(v.pass_all_k[k]))
        for v in report.variants
        for k in v.pass_at_k
        if len(v.pass_at_k) > 1
    ]
    if rows:
        yield Heading("Over k repeats")
        yield Table(("Variant", "k", "Tasks", "pass@k (any passes)", "pass^k (all pass)"), rows)


def _tool_calls(report: Report) -> Iterator[Block]:
    if not (variants := [variant for variant in report.variants if variant.tool_calls]):
        return
    yield Heading("Tool calls")
    yield Table(
        ("Variant", "Edit used", "Edits OK", "Edits failed", "Failure rate", "Argument characters", "Per trial"),
        [
            (
                v.name,
                share(v.edit_used, v.passed + v.failed),
                *map(number, (v.edit_successes, v.edit_failures)),
                share(v.edit_failures, v.edit_successes + v.edit_failures),
                *map(number, (v.argument_characters, v.per_trial.argument_characters)),
            )
            for v in variants
        ],
    )
    tools = [
        (v.name, tool, number(calls), number(calls / (v.passed + v.failed), 1), number(v.tool_errors.get(tool, 0)))
        for v in variants
        for tool, calls in v.tool_calls.items()
    ]
    yield Table(("Variant", "Tool", "Calls", "Per trial", "Errors"), tools, labels=2)


def _usage(variant: VariantRow) -> list[str]:
    return [number(tokens) for _, tokens in variant.usage] if variant.usage else ["unknown"] * 4


def _by(report: Report, name: str) -> list[tuple[VariantRow, Group]]:
    """Return a breakdown's groups, ordered so that the variants of each value are side by side."""
    pairs = [(variant, group) for variant in report.variants for group in variant.by.get(name, ())]
    place = {value: index for index, value in enumerate(dict.fromkeys(group.value for _, group in pairs))}
    return sorted(pairs, key=lambda pair: place[pair[1].value])


def _passes(group: Group) -> str:
    open_trials = group.error + group.pending
    return f"{group.passed}/{group.passed + group.failed}" + (f" (+{open_trials} open)" if open_trials else "")


def _breakdown(report: Report, name: str, title: str) -> Iterator[Block]:
    verified = _verified_differs(report)
    rows = [
        (
            g.value,
            variant.name,
            _passes(g),
            pass_rates(g.pass_rate, g.pass_rate_all),
            span(g.interval),
            number(g.verified) if verified else UNKNOWN,
            UNKNOWN if g.per_trial.tool_calls is None else number(g.edit_used),
            "{:g}/{:.1f}/{:g}".format(*g.difficulty_scores) if g.difficulty_scores else UNKNOWN,
        )
        for variant, g in _by(report, name)
    ]
    if rows:
        yield Heading(f"By {name.replace('_', ' ')}")
        columns = ("Passed", "Pass rate", "95% interval", "Verified", "Edit used", "Score min/mean/max")
        yield Table((title, "Variant", *columns), rows, labels=2).without_empty_columns()
        if any(variant.unbatched for variant in report.variants):
            yield Paragraph(SHARED_CONVERSATIONS)
    groups = ((variant, group) for variant, group in _by(report, name) if group.pass_by_try)
    if by_try := [(g.value, v.name, ", ".join(map(percent, g.pass_by_try.values()))) for v, g in groups]:
        yield Table((title, "Variant", "Passed by each try"), by_try, labels=2)


def _tasks(report: Report) -> Iterator[Block]:
    tasks = report.unbatched().tasks
    files = {task.id: ", ".join(task.files[:2]) + (", ..." if len(task.files) > 2 else "") for task in tasks}
    yield Heading("By task")
    yield Table(
        ("Task", "Files", "Variant", "Passed", "Edits OK", "Read/edit/write", "In", "Out", "Cost", "Time", "Indent"),
        [
            (
                g.value,
                files[g.value],
                variant.name,
                _passes(g),
                percent(g.edit_success_rate),
                _calls_by_kind(g),
                number(g.per_trial.input_tokens),
                number(g.per_trial.output_tokens),
                dollars(g.per_trial.cost_usd) if g.tasks else UNKNOWN,
                seconds(g.per_trial.seconds),
                number(g.per_trial.indent_score, 2),
            )
            for variant, g in _by(report, "task")
        ],
        labels=3,
    ).without_empty_columns()


def _calls_by_kind(group: Group) -> str:
    if group.per_trial.tool_calls is None:
        return UNKNOWN
    return "/".join(f"{round(group.per_trial.calls_by_kind.get(kind, 0), 1):g}" for kind in ("read", "edit", "write"))


def _steps(report: Report) -> Iterator[Block]:
    rows = [
        (
            row.task,
            row.variant,
            step.name or str(place),
            step.status,
            str(row.repeat),
            number(step.usage.total if step.usage else None),
            dollars(step.cost_usd),
            seconds(step.seconds),
        )
        for row in report.trials
        for place, step in enumerate(row.steps, 1)
        if len(row.steps) > 1
    ]
    if rows:
        yield Heading("By step")
        yield Table(("Task", "Variant", "Step", "Status", "Repeat", "Tokens", "Cost", "Time"), rows, labels=4)


def _flaky(report: Report) -> Iterator[Block]:
    flaky = {(task, variant.name) for variant in report.variants for task in variant.flaky}
    rows = [
        (
            row.task,
            row.variant,
            row.status,
            "; ".join(row.findings),
            str(row.repeat),
            number(row.last_attempt.usage.total if row.last_attempt.usage else None),
            seconds(row.seconds),
        )
        for row in report.trials
        if (row.task, row.variant) in flaky
    ]
    if rows:
        yield Heading("Flaky tasks")
        yield Table(("Task", "Variant", "Status", "Finding", "Repeat", "Tokens", "Time"), rows, labels=4)


def _title(row: TrialRow) -> Heading:
    return Heading(Link(f"{row.task}, {row.variant}, repeat {row.repeat}", **row.key._asdict()), level=3)


def _failed_edits(report: Report) -> Iterator[Block]:
    rows = [row for row in report.trials if row.failed_edits]
    if rows:
        yield Heading("Failed edit calls")
    for row in rows:
        yield _title(row)
        yield from (Verbatim(f"{edit.tool} {edit.arguments}\n{edit.error}") for edit in row.failed_edits)


def _failures(report: Report) -> Iterator[Block]:
    prompts = {task.id: task.prompt for task in report.tasks}
    rows = [row for row in report.trials if row.status == "failed"]
    if rows:
        yield Heading("Failed trials")
    for row in rows:
        yield _title(row)
        stop = f"{row.stop_reason} ({row.stop_detail})" if row.stop_detail else row.stop_reason
        size = f" Lines that differ: {number(row.lines_changed)}." if row.lines_changed else ""
        findings = "; ".join(finding.removesuffix(".") for finding in row.findings)
        yield Paragraph(f"Cause: {CAUSES[row.cause or 'check_failed']}. Stop: {stop}. {findings}.{size}")
        # A task's prompt is shown with its first failure only.
        texts = {
            "Prompt": prompts.pop(row.task, ""),
            "Last reply": row.reply,
            "Evidence": _evidence(row),
            "Grader's output": row.output,
        }
        for label, text in texts.items():
            if text:
                yield Paragraph(f"{label}:")
                yield Verbatim(text)


def _evidence(row: TrialRow) -> str:
    """Return a line for each failed assertion or test that has a reason, such as the judge's evidence."""
    failed = [check for check in row.checks[len(row.named_checks) :] if check.passed is False and check.detail]
    lines = [" ".join(f"{check.name}: {clip(check.detail, _EVIDENCE_CHARACTERS)}".split()) for check in failed]
    return some(lines, _LISTED_CHECKS, "\n")
