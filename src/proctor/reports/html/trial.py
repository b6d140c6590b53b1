"""Everything that the pages show of one trial."""

import os
from collections.abc import Iterator
from pathlib import Path

from proctor.core.errors import DamagedJournal
from proctor.core.profile import Profile
from proctor.core.records import Attempt, Grade, Grading, StepVerdict, TrialKey
from proctor.core.takeover import TakeoverProgress
from proctor.core.text import count, some
from proctor.core.values import Json
from proctor.reports.html.notes import handoff_reason
from proctor.reports.html.texts import MAX_CHARACTERS, fields, shown, spent
from proctor.reports.html.timeline import timeline
from proctor.reports.numbers import seconds
from proctor.store.attempts import AttemptFolder
from proctor.store.directory import RunDirectory


def trial(directory: RunDirectory, key: TrialKey, *, is_running: bool = False) -> Json:
    record, manifest = directory.record(key), directory.manifest
    profiles = (planned.profile for planned in manifest.variants if planned.variant.name == key.variant)
    profile = next(profiles, Profile())
    shows_all = not any(grade.sees_beyond_changes for grading in record.gradings for grade in grading.grades)
    attempts = []
    for attempt in record.attempts:
        is_open = is_running and attempt is record.attempt and attempt.outcome == "interrupted"
        data = _attempt(attempt, directory.attempt(key, attempt.number), profile, directory.path, is_open)
        attempts.append(data | {"idle": shows_all and _changed_nothing(attempt)})
    return {
        "prompt": shown(next((task.prompt for task in manifest.tasks if task.id == key.task), "")),
        "error": shown(record.error or ""),
        "grades": _grades(record.grading) if record.grading else [],
        "besideReference": shown(_beside_reference(record.grading)) if record.grading else "",
        "attempts": attempts,
    }


def _beside_reference(grading: Grading) -> str:
    """Say how a passing patch compares with the task's own."""
    if not (found := grading.steps[-1].beside_reference if grading.steps else None):
        return ""
    sentences = []
    if found.lines is not None and found.reference_lines is not None:
        sizes = f"{count(found.lines, 'line')}, and the real patch {found.reference_lines:,}"
        sentences.append(f"Outside tests, the agent changed {sizes}.")
    if found.other_files:
        sentences.append(f"Only the agent changed {some(found.other_files)}.")
    return " ".join(sentences)


def _grades(grading: Grading) -> list[Json]:
    steps = (*grading.earlier_tries, *grading.steps)
    if grading.earlier_tries:
        steps = tuple(step.model_copy(update={"name": f"try {number}:"}) for number, step in enumerate(steps, 1))
    return [grade for step in steps for grade in _grades_of_step(step)]


def _grades_of_step(step: StepVerdict) -> Iterator[Json]:
    unknown = {check.name: check.message for check in step.named_checks if check.status == "unknown"}
    graded = {grade.name for grade in step.all_grades}
    ungraded = (Grade(grader="", name=name, passed=False) for name in unknown if name not in graded)
    for grade in (*step.all_grades, *ungraded):
        optional = " (optional)" if grade in step.optional_grades else ""
        yield {
            "name": shown(f"{step.name} {grade.name or grade.grader}{optional}".strip()),
            "passed": None if grade.name in unknown else grade.passed,
            "summary": shown(unknown.get(grade.name, grade.summary)),
            "output": shown(grade.output),
            "caveats": [shown(caveat) for caveat in grade.caveats],
            "checks": [(check.status, shown(check.name), shown(check.message)) for check in grade.checks],
        }


def _changed_nothing(attempt: Attempt) -> bool:
    return attempt.outcome == "worked" and not any(step.changed or step.oversize for step in attempt.steps)


def _attempt(attempt: Attempt, folder: AttemptFolder, profile: Profile, run: Path, is_open: bool) -> Json:
    try:
        folder.verify(attempt)
        entries, damage = list(timeline(folder.events(), profile, is_running=is_open)), ""
    except DamagedJournal as error:
        entries, damage = [], f"The transcript cannot be shown, as {error}"
    return {
        "number": attempt.number,
        "facts": _facts(attempt, is_open),
        "error": shown(attempt.error or ""),
        "caveats": [shown(text) for text in (*attempt.caveats, *(s.oversize for s in attempt.steps)) if text],
        "entries": entries,
        "damage": shown(damage),
        "patches": _files(folder.path, "*.patch", run),
        "references": _files(folder.path, "reference*.diff", run),
        "logs": _files(folder.path, "*.log", run),
    }


def _facts(attempt: Attempt, is_open: bool) -> list[tuple[str, str]]:
    stop, progress = attempt.stop, TakeoverProgress.of(attempt.facts)
    so_far = f"{spent(attempt.spend.model_copy(update={'complete': True}))} so far" if attempt.spend.calls else ""
    facts = {
        "Stop": "" if is_open else f"{stop.reason} ({stop.detail})" if stop.detail else stop.reason,
        "Handoff": handoff_reason(progress.handoff.trigger) if progress and progress.handoff else "",
        "Time": seconds(attempt.seconds) if attempt.steps else "",
        "Tokens": so_far if is_open else spent(attempt.spend),
        "Sandbox": attempt.sandbox,
        "Refused contacts": ", ".join(attempt.refused_contacts),
    }
    return fields({name: value for name, value in facts.items() if value})


def _files(folder: Path, pattern: str, run: Path) -> list[tuple[str, str]]:
    """Read the files that match. A run may come from someone else, so a link that leads out of it is skipped."""
    paths = sorted(folder.glob(pattern), key=lambda path: (len(path.name), path.name))
    own = (path for path in paths if path.is_file() and path.resolve().is_relative_to(run.resolve()))
    return [(path.name, text) for path in own if (text := shown(_both_ends(path).decode(errors="replace")))]


def _both_ends(path: Path) -> bytes:
    size, half = path.stat().st_size, MAX_CHARACTERS // 2 - 50
    with path.open("rb") as file:
        if size <= MAX_CHARACTERS:
            return file.read(size)
        start = file.read(half)
        file.seek(-half, os.SEEK_END)
        return b"%b\n[%d bytes cut]\n%b" % (start, size - 2 * half, file.read(half))
