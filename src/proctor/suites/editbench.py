"""Ouroboros's editbench. Its prompts are constants in Python files, which are parsed and never run."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from proctor.core.errors import BadInput
from proctor.core.task import GraderSpec, Step, Suite, Task
from proctor.core.trees import Tree
from proctor.core.userfiles import MAX_TEXT_BYTES, read_text
from proctor.core.values import Settings
from proctor.suites.base import Reader

_MAKER = "make_fixtures_v2.py"
_RUNNER = "run_editbench.py"
_TIMEOUT = 900
_CHECK_TIMEOUT = 60
# The benchmark measures edit tools, so an agent may not run commands, delegate, look at media or ask for a review.
_OFF_IN_OUROBOROS = """run_command run_script start_service stop_service service_status service_logs verify_and_record
    claude_code_edit schedule_subagent wait_task wait_tasks get_task_result peek_task cancel_task discard_child_result
    analyze_screenshot vlm_query view_image ocr_pdf extract_video_frames
    advisory_review task_acceptance_review request_deep_self_review plan_task"""


class _Layout(NamedTuple):
    id: str
    prompt: str
    check: str | None


_TASKS = (
    _Layout("t1_rename", "TASK_PROMPT", "main.py"),
    _Layout("t2_surgical", "T2_PROMPT", None),
    _Layout("t3_blocks", "T3_PROMPT", "t3_check.py"),
    _Layout("t4_move", "T4_PROMPT", "t4_check.py"),
    _Layout("t5_overhaul", "T5_PROMPT", "t5_check.py"),
)


class EditbenchReader(Reader):
    @classmethod
    def recognises(cls, root: Path) -> bool:
        return (root / _RUNNER).is_file()

    def read(self, options: Settings) -> Suite:
        constants: dict[str, str] = {}
        for name in (_MAKER, _RUNNER):
            if (self.root / name).exists():
                constants |= _text_constants(self.root / name, constants)
        return Suite(
            name=self.name,
            format="editbench",
            tasks=tuple(self._task(layout, constants) for layout in _TASKS),
            agent_defaults={
                "builtin": {"tools": "read,ls,grep,replace,write", "fuzzy": False, "write_guards": True},
                "ouroboros": {"disabled_tools": [*_OFF_IN_OUROBOROS.split()]},
            },
        )

    def _task(self, layout: _Layout, constants: Mapping[str, str]) -> Task:
        if not self.wants(unread := Task(id=layout.id, steps=())):
            return unread
        if layout.prompt not in constants:
            raise BadInput(f"{self.root / _RUNNER}: has no {layout.prompt} that is plain text. Restore that file.")
        if layout.id == "t1_rename":
            start, end = self.root / "fixtures/toyproj", self.root / "fixtures/expected"
        else:
            start, end = (self.root / "fixtures_v2" / layout.id / name for name in ("workspace", "expected"))
            if not (start.is_dir() and end.is_dir()):
                raise BadInput(f"{start.parent}: is missing. Make the fixtures: python3 {self.root / _MAKER}")
        graders: list[dict[str, object]] = [{"type": "files"}]
        has_script = layout.check is not None and layout.id != "t1_rename"
        if has_script and not (script := self.root / "checks" / str(layout.check)).is_file():
            raise BadInput(f"{script}: is missing. Restore it from the repository.")
        if layout.check:
            run = f"python3 {layout.check}"
            graders.append({"type": "command", "run": run, "timeout": _CHECK_TIMEOUT, "last_line": "OK"})
        step = Step(
            prompt=constants[layout.prompt],
            graders=tuple(map(GraderSpec.model_validate, graders)),
            timeout=_TIMEOUT,
            expected=Tree.scan(end),
            tests=Tree.scan(self.root / "checks") if has_script else None,
        )
        category = layout.id.partition("_")[2]
        return Task(id=layout.id, steps=(step,), input=Tree.scan(start), git=True, metadata={"category": category})


def _text_constants(path: Path, known: Mapping[str, str]) -> dict[str, str]:
    try:
        module = ast.parse(read_text(path))
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise BadInput(f"{path}: is not valid Python ({error}). Restore that file.") from None
    constants = dict(known)
    for node in module.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                if (text := _text(value, constants)) is not None:
                    constants[name] = text
    return constants


def _text(node: ast.expr, constants: Mapping[str, str]) -> str | None:
    """The value of literals, earlier constants, f-strings and sums of them. None for anything else."""
    match node:
        case ast.Constant(str(value)):
            return value
        case ast.Name(name) | ast.Attribute(ast.Name(), name):
            return constants.get(name)
        case ast.FormattedValue(inner, -1, None):
            return _text(inner, constants)
        case ast.JoinedStr(parts):
            texts = [_text(part, constants) for part in parts]
        case ast.BinOp(left, ast.Add(), right):
            texts = [_text(left, constants), _text(right, constants)]
        case _:
            return None
    known = [text for text in texts if text is not None]
    return "".join(known) if len(known) == len(texts) and sum(map(len, known)) <= MAX_TEXT_BYTES else None
