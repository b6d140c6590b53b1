"""What a dry run shows."""

from collections import Counter
from collections.abc import Iterator

from proctor.core.manifest import Preview
from proctor.core.text import count
from proctor.reports.blocks import Block, Heading, Paragraph, Table, Verbatim
from proctor.reports.details import settings_of


def preview_blocks(preview: Preview) -> Iterator[Block]:
    manifest = preview.manifest
    trials = Counter(key.variant for key in manifest.trials())
    yield Heading(f"Dry run of {manifest.suite} ({manifest.suite_format} format): nothing was started", level=1)
    yield Paragraph(
        f"{count(trials.total(), 'trial')} planned: {count(len(manifest.tasks), 'task')}, "
        f"{count(len(manifest.variants), 'variant')}, {count(manifest.repeats, 'repeat')}."
    )
    yield from (Paragraph(f"A real run would not start: {why}", warning=True) for why in preview.obstacles)
    settings = {
        "sandbox": manifest.sandbox or "not needed",
        "seed": manifest.seed,
        **preview.settings,
        "tasks' timeouts": ", ".join(f"{limit:g}s" for limit in preview.timeouts) or None,
    }
    yield Table(("Setting", "Value"), [(k, "none" if v is None else str(v)) for k, v in settings.items()], labels=2)
    yield Table(("Grader", "Tasks"), [(grader, str(tasks)) for grader, tasks in preview.graders.items()])
    for variant in (planned.variant for planned in manifest.variants):
        yield Heading(f"{variant.name}: {count(trials[variant.name], 'trial')}" + ", simulated" * variant.simulated)
        yield Verbatim(preview.commands[variant.name])
        yield Table(("Setting", "Value"), list(settings_of(variant).items()), labels=2)
    yield Heading("Tasks")
    yield Verbatim("\n".join(task.id for task in manifest.tasks))
