"""What a dry run shows."""

from collections import Counter
from collections.abc import Iterator

from proctor.analysis.estimates import CostedPreview, Estimate, ExtensionPreview
from proctor.analysis.setups import settings_of
from proctor.core.text import count
from proctor.reports.blocks import Block, Heading, Paragraph, Table, Verbatim
from proctor.reports.numbers import UNKNOWN, dollars, number, seconds


def extension_blocks(preview: ExtensionPreview) -> Iterator[Block]:
    yield Paragraph(f"The run holds {count(preview.held, 'trial')}, and would gain {preview.added:,}.")
    yield from (Paragraph(note, warning=True) for note in preview.notes)
    if preview.to_run:
        if unfinished := sum(1 for _ in preview.to_run.manifest.trials()) - preview.added:
            yield Paragraph(f"It would also finish {count(unfinished, 'trial')} without a verdict.")
        yield from preview_blocks(preview.to_run, preview.spent_usd)


def preview_blocks(preview: CostedPreview, spent: float = 0) -> Iterator[Block]:
    manifest = preview.manifest
    trials = Counter(key.variant for key in manifest.trials())
    yield Heading(f"Dry run of {manifest.suite} ({manifest.suite_format} format): nothing was started", level=1)
    yield Paragraph(
        f"{count(trials.total(), 'trial')} planned: {count(len(manifest.tasks), 'task')}, "
        f"{count(len(manifest.variants), 'variant')}, {count(manifest.repeats, 'repeat')}."
    )
    yield from (Paragraph(f"Suite: {revision}.") for revision in manifest.revisions)
    yield from (Paragraph(f"A real run would not start: {why}", warning=True) for why in preview.obstacles)
    yield from (Paragraph(note, warning=True) for note in manifest.all_notes)
    settings = {
        "sandbox": manifest.sandbox or "not needed",
        "seed": manifest.seed,
        **preview.settings,
        "tasks' timeouts": ", ".join(f"{limit:g}s" for limit in preview.timeouts) or None,
    }
    yield Table(("Setting", "Value"), [(name, _shown(value)) for name, value in settings.items()], labels=2)
    yield Table(("Grader", "Tasks"), [(grader, str(tasks)) for grader, tasks in preview.graders.items()])
    for variant in (planned.variant for planned in manifest.variants):
        simulated = ", simulated" if variant.simulated else ""
        yield Heading(f"{variant.name}: {count(trials[variant.name], 'trial')}{simulated}")
        yield Verbatim(preview.commands[variant.name])
        yield Table(("Setting", "Value"), list(settings_of(variant).items()), labels=2)
    yield Heading("Tasks")
    yield Verbatim("\n".join(task.id for task in manifest.tasks))
    yield from _cost(preview, spent)


def _cost(preview: CostedPreview, spent: float) -> Iterator[Block]:
    yield Heading("Estimated cost")
    if any(planned.variant.replay for planned in preview.manifest.variants):
        yield Paragraph("A replay costs nothing: its recording answers every model call.")
        return
    if not preview.estimated_from:
        yield Paragraph("Unknown. Run a few tasks first, then name that run with --estimate-from.")
        return
    header = ("Variant", "Based on", "Tasks seen", "Cost", "Range", "Agent time")
    yield Table(header, list(map(_estimate_row, preview.estimates)), labels=2)
    total = sum(estimate.cost_usd or 0 for estimate in preview.estimates)
    unknown = [estimate.variant for estimate in preview.estimates if estimate.cost_usd is None]
    if len(unknown) == len(preview.estimates):
        yield Paragraph(f"Unknown: {preview.estimated_from} has no priced trial of such variants.")
        return
    rest = f", and an unknown sum for {', '.join(unknown)}" if unknown else ""
    what = "these trials" if preview.manifest.segments else "the whole plan"
    yield Paragraph(f"About {dollars(total)} for {what}{rest}, based on {preview.estimated_from}.")
    if isinstance(cap := preview.settings.get("max_cost"), float) and spent + total > cap:
        that = f"With the {dollars(spent)} spent so far, that" if spent else "That"
        yield Paragraph(f"{that} is above the cap of {dollars(cap)}, so the run may stop unfinished.", warning=True)


def _estimate_row(estimate: Estimate) -> tuple[str, ...]:
    return (
        estimate.variant,
        (estimate.basis or UNKNOWN) + (", repriced" if estimate.repriced else ""),
        number(estimate.tasks_seen),
        dollars(estimate.cost_usd),
        " to ".join(map(dollars, estimate.cost_range)) if estimate.cost_range else UNKNOWN,
        seconds(estimate.seconds),
    )


def _shown(value: object) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
