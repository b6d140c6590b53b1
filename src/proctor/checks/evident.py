"""Tasks whose files alone show that the reference passes and that doing nothing fails."""

from proctor.core.task import Task
from proctor.core.trees import Change
from proctor.core.values import Value
from proctor.graders import prettier
from proctor.sandboxes.workspace import MAX_DEPTH

# Any other setting, a future one included, might sway a verdict.
_PLAIN_TASK = frozenset({"id", "steps", "input", "tier", "tags", "metadata", "graders_file"})
_PLAIN_STEP = frozenset({"prompt", "graders", "timeout", "expected"})


def is_evidently_sound(task: Task) -> bool:
    """True for an edit of existing files that only a comparison grades. False says nothing about the task."""
    if len(task.steps) != 1 or not task.input or not _sets_only(task, _PLAIN_TASK):
        return False
    if not _sets_only(step := task.steps[0], _PLAIN_STEP):
        return False
    grader = step.graders[0] if len(step.graders) == 1 else None
    if not grader or grader.type != "files" or grader.settings.keys() - {"compare"}:
        return False
    changes, sizes = task.reference(0) or (), task.environment.sizes
    edits = [edit for edit in map(_edit_in_place, changes) if edit]
    is_formatted = grader.settings.get("compare") == "prettier"
    return (
        len(edits) == len(changes) <= sizes.changed_files
        and sum(len(after) for _, _, after in edits) <= sizes.changes_mb << 20
        and any(
            _ink(old) != _ink(new) and (not is_formatted or prettier.surely_differ(p, old, new))
            for p, old, new in edits
        )
        and all(path.count("/") <= MAX_DEPTH for path in task.input.paths())
    )


def _sets_only(value: Value, names: frozenset[str]) -> bool:
    fields = type(value).model_fields
    return all(getattr(value, name) == fields[name].default for name in value.model_fields_set - names)


def _edit_in_place(change: Change) -> tuple[str, bytes, bytes] | None:
    before, after = change.before, change.after
    return (
        (change.path, before.data, after.data) if before and after and "link" not in (before.kind, after.kind) else None
    )


def _ink(data: bytes) -> str:
    return "".join(data.decode(errors="surrogateescape").split())
