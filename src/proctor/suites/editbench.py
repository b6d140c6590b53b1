"""Ouroboros's editbench. Its tasks are constants in Python files, which are parsed and never run."""

import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.task import GraderSpec, Step, Suite, Task
from proctor.core.text import some
from proctor.core.trees import Tree
from proctor.core.userfiles import validate
from proctor.core.values import Settings, Value
from proctor.suites.base import Reader
from proctor.suites.constants import PYTHON, Constants, Unread, unread_in

_MAKER = "make_fixtures_v2.py"
_RUNNER = "run_editbench.py"
_TIMEOUT = 900
_CHECK_TIMEOUT = 60
# The benchmark measures edit tools, so an agent may not run commands, delegate, look at media or ask for a review.
_OFF_IN_OUROBOROS = """run_command run_script start_service stop_service service_status service_logs verify_and_record
    claude_code_edit schedule_subagent wait_task wait_tasks get_task_result peek_task cancel_task discard_child_result
    analyze_screenshot vlm_query view_image ocr_pdf extract_video_frames
    advisory_review task_acceptance_review request_deep_self_review plan_task"""
_PROMPTS = {
    "t1_rename": "TASK_PROMPT",
    "t2_surgical": "T2_PROMPT",
    "t3_blocks": "T3_PROMPT",
    "t4_move": "T4_PROMPT",
    "t5_overhaul": "T5_PROMPT",
}


class _Entry(Value):
    """One task of the runner's TASKS."""

    prompt: str
    workspace: Path
    expected: Path
    files: tuple[str, ...] | None = None
    check: tuple[Path | str, ...] | None = None


class EditbenchReader(Reader):
    @classmethod
    def recognises(cls, root: Path) -> bool:
        return (root / _RUNNER).is_file()

    def read(self, options: Settings) -> Suite:
        self._home = Path(os.path.abspath(self.root))
        made = Constants(self.root / _MAKER, {}).values if (self.root / _MAKER).exists() else {}
        constants = Constants(self.root / _RUNNER, made)
        table = constants.values.get("TASKS", {})
        listed = table if isinstance(table, dict) else {}
        # One of the five has been removed only if its prompt is gone too.
        usual = [
            name for name, prompt in _PROMPTS.items() if not listed or name in listed or prompt in constants.values
        ]
        left_out = {}

        def task_of(name: str) -> Task | None:
            try:
                return self._task(name, listed.get(name, {}), constants.values)
            except BadInput as error:
                if name in _PROMPTS:
                    raise
                left_out[name] = f"The task {name} is left out. {error}"
                return None

        tasks = tuple(filter(None, self._read_each(dict.fromkeys([*usual, *listed]), task_of)))
        if left_out and not any(task.steps for task in tasks):
            raise BadInput("\n".join(left_out.values()))
        off = _OFF_IN_OUROBOROS.split()
        return Suite(
            name=self.name,
            format="editbench",
            tasks=tasks,
            agent_defaults={
                "builtin": {"tools": "read,ls,grep,replace,write", "fuzzy": False, "write_guards": True},
                "ouroboros": {"disabled_tools": [*off]},
            },
            new_run_defaults={"ouroboros": {"base_disabled_tools": [*off]}},
            notes=(*left_out.values(), *_table_notes(constants, usual)),
        )

    def _task(self, name: str, given: object, constants: Mapping[str, object]) -> Task:
        if not self.wants(unread := Task(id=name, steps=())):
            return unread
        entry, notes = self._entry(name, given, constants)
        start, end = Tree.scan(entry.workspace), Tree.scan(entry.expected)
        graders: list[dict[str, object]] = [{"type": "files"}]
        files = entry.files or tuple(end.paths())
        if lacking := sorted(set(files) - set(end.paths())):
            raise BadInput(
                f"{entry.expected}: lacks {some(lacking)}, which the task grades. Add the expected version of each."
            )
        if entry.files and set(files) != {*start.paths(), *end.paths()}:
            # The original looks only at these files, so expected/ may lack the others.
            end = Tree.from_files(dict([*start.files(), *end.files()]), self.scratch / name)
            graders = [{"type": "files", "own": files}]
        check = entry.check or ()
        if check:
            run = shlex.join(word.name if isinstance(word, Path) else word for word in check)
            graders.append({"type": "command", "run": run, "timeout": _CHECK_TIMEOUT, "last_line": "OK"})
        step = Step(
            prompt=entry.prompt,
            graders=tuple(map(GraderSpec.model_validate, graders)),
            timeout=_TIMEOUT,
            expected=end,
            tests=Tree.scan(self._home / "checks") if any(isinstance(word, Path) for word in check) else None,
        )
        metadata = {"category": name.partition("_")[2] or name, "graded_files": [*files]}
        return Task(id=name, steps=(step,), input=start, git=True, metadata=metadata, notes=notes)

    def _entry(self, name: str, given: object, constants: Mapping[str, object]) -> tuple[_Entry, tuple[str, ...]]:
        """Validate a task's entry in TASKS, and return it with notes. Missing keys follow the usual layout."""
        where = f"{self.root / _RUNNER}: TASKS[{name!r}]"
        own = {key: given[key] for key in _Entry.model_fields if key in given} if isinstance(given, dict) else {}
        unread = {key: part for key, value in own.items() if (part := unread_in(value))}
        problems = [f"its {key} needs `{part.source}` to be run" for key, part in unread.items()]
        problems += [] if isinstance(given, dict) else ["it is not a plain dict"]
        if problems and name not in _PROMPTS:
            raise BadInput(
                f"{where}: {', and '.join(problems)}. "
                "Proctor does not run this file, so write the entry with constants alone."
            )
        keys = self._usual_keys(name, constants) | {key: value for key, value in own.items() if key not in unread}
        if name in _PROMPTS and not isinstance(keys["prompt"], str):
            raise BadInput(f"{self.root / _RUNNER}: has no {_PROMPTS[name]} that is plain text. Restore that file.")
        entry = validate(_Entry, keys, where)
        for folder in (entry.workspace, entry.expected):
            if not folder.is_relative_to(self._home):
                raise BadInput(
                    f"{where}: {folder} is not in the suite's folder. Move it there, and build its path from HERE."
                )
            if not folder.is_dir():
                raise BadInput(f"{folder}: is missing. Make the fixtures: python3 {self.root / _MAKER}")
        for script in (word for word in entry.check or () if isinstance(word, Path)):
            if script.parent != self._home / "checks":
                raise BadInput(f"{where}: its check names {script}. Move that file into checks/.")
            if not script.is_file():
                raise BadInput(f"{script}: is missing. Restore it from the repository.")
        return entry, tuple(f"In TASKS, {problem}, so the task's usual layout is used instead." for problem in problems)

    def _usual_keys(self, name: str, constants: Mapping[str, object]) -> dict[str, object]:
        made, fixtures = self._home / "fixtures_v2" / name, self._home / "fixtures"
        keys: dict[str, object] = {"workspace": made / "workspace", "expected": made / "expected"}
        if name == "t1_rename":
            keys = {"workspace": fixtures / "toyproj", "expected": fixtures / "expected", "check": [PYTHON, "main.py"]}
        elif name in ("t3_blocks", "t4_move", "t5_overhaul"):
            keys["check"] = [PYTHON, self._home / "checks" / f"{name[:2]}_check.py"]
        return keys | ({"prompt": constants.get(_PROMPTS[name])} if name in _PROMPTS else {})


def _table_notes(constants: Constants, usual: list[str]) -> Iterator[str]:
    """Yield how the suite's tasks may differ from those that the runner would have."""
    table = constants.values.get("TASKS")
    if isinstance(table, Unread):
        yield f"TASKS in {_RUNNER} needs `{table.source}` to be run, so only the five usual tasks are read."
    for line in constants.unfollowed.get("TASKS", ()):
        yield f"The statement at line {line} of {_RUNNER} changes TASKS, and is not read. Write each task as a dict."
    if isinstance(table, dict) and (unlisted := [name for name in usual if name not in table]):
        yield f"TASKS in {_RUNNER} lacks {some(unlisted)}. They are read all the same, as their prompts are there."
