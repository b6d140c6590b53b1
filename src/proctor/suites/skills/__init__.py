"""Agent Skills with their evals: cases that a judge grades, and queries that should or should not load the skill."""

import hashlib
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, JsonValue, ValidationInfo

from proctor.core import skill_evals as names
from proctor.core.customizations import Skill
from proctor.core.errors import BadInput
from proctor.core.skill_evals import SkillEval
from proctor.core.task import GraderSpec, Step, Suite, SuiteVariant, Task
from proctor.core.text import some
from proctor.core.trees import Tree
from proctor.core.values import Settings
from proctor.suites.base import Reader, only_folder
from proctor.suites.given_files import read_skill
from proctor.suites.native import NativeReader
from proctor.suites.skills import layout
from proctor.suites.skills.entries import Entry, read_entries
from proctor.suites.skills.inputs import Inputs
from proctor.suites.skills.layout import Layout
from proctor.suites.skills.old_copies import old_skills
from proctor.suites.smoke import SmokeReader

# The agent's usual prompt asks for an edit and a reply of one sentence, and most cases ask for an answer.
_BUILTIN: dict[str, JsonValue] = {
    "tools": "read,ls,grep,replace,write,bash",
    "system_prompt": "You are an assistant with tools, at work in a folder; paths are relative to it. Do what the user "
    "asks, and then reply without a tool call. That reply is all that the user reads, so put your whole answer in it.",
}
_NAMED_PROBLEMS = 30


def _folder_or_revision(given: object, info: ValidationInfo) -> object:
    path = ((info.context or {}).get("base") or Path.cwd()) / Path(str(given)).expanduser()
    return path.resolve() if str(given) and path.is_dir() else str(given)


class SkillsOptions(Settings):
    old_skill: Annotated[Path | str, BeforeValidator(_folder_or_revision)] | None = None
    """A folder or git revision with an earlier copy of the skill. It becomes the control, in place of no skill."""
    judge_model: str | None = None
    """The model that judges the assertions. By default the `judge` grader's."""
    judge: dict[str, JsonValue] = {}
    """Further keys of the `judge` grader, such as `price`."""
    trigger_runs: int = Field(default=3, ge=0)
    """How often each trigger query runs, whatever `repeats` says. With 0, the queries are left out."""
    trigger_turns: int = Field(default=4, ge=1)
    """Within how many model calls a trigger query must load the skill."""


class SkillsReader(Reader):
    Options = SkillsOptions

    @classmethod
    def recognises(cls, root: Path) -> bool:
        if not root.is_dir():
            return layout.is_skills_file(root)
        # Other suites may hold a skill too, and so may one that lies a folder further in.
        if only_folder(root) or NativeReader.recognises(root) or SmokeReader.recognises(root):
            return False
        return layout.has_skills(root)

    def read(self, options: SkillsOptions) -> Suite:
        found = layout.find(self.root, with_queries=options.trigger_runs > 0)
        tasks, skills, problems = list[Task](), dict[str, Skill](), list[str]()
        flags: list[str] = []
        by_skill = _entries_by_skill(found, with_queries=options.trigger_runs > 0)
        for name, entries in by_skill.items():
            planned = list(_unread_tasks(name, entries))
            try:
                skills[name] = read_skill(found.skills[name])
            except BadInput as error:
                if any(self.wants(task) for task, _ in planned):
                    problems.append(str(error))
            for task, entry in planned:
                try:
                    folder = self.scratch / f"input-{len(tasks)}"
                    tasks.append(_task(task, entry, found, options, folder) if self.wants(task) else task)
                except BadInput as error:
                    problems.append(f"{entry.where}: {error}")
                    flags += ["--exclude", task.id]
        if problems:
            way_on = f"\nTo run the others, add: {shlex.join(flags)}" if flags and tasks else ""
            raise BadInput(some(problems, _NAMED_PROBLEMS, "\n") + way_on)
        notes = list(found.notes)
        if untested := sorted(found.skills.keys() - by_skill.keys()):
            notes.append(f"Skills with no evals, which are not tested: {some(untested)}.")
        if unread := dict.fromkeys(key for entries in by_skill.values() for e in entries for key in e.unread_keys):
            keys = some([f'"{key}"' for key in unread], _NAMED_PROBLEMS)
            notes.append(f"Neither the agent nor the judge sees these keys of the evals: {keys}.")
        old = None
        if options.old_skill is not None:
            old = old_skills(options.old_skill, skills, self.scratch / "old")
            notes += _notes_on_old(skills, old)
        return Suite(
            name=next(iter(by_skill)) if len(by_skill) == 1 else self.name,
            format=names.FORMAT,
            tasks=tuple(tasks),
            agent_defaults={"builtin": _BUILTIN},
            variants=tuple(_variants(skills, old, options)),
            notes=tuple(notes),
        )


def _entries_by_skill(found: Layout, *, with_queries: bool) -> dict[str, list[Entry]]:
    by_skill: dict[str, list[Entry]] = {}
    problems = []
    for file in found.files:
        try:
            entries = read_entries(file, found.skills, only_queries=layout.is_query_file(file))
            for entry in (entry for entry in entries if with_queries or not entry.is_query):
                by_skill.setdefault(found.skill_of(file, entry.skills), []).append(entry)
        except BadInput as error:
            advice = " To run without trigger queries, add --set trigger_runs=0." if layout.is_query_file(file) else ""
            problems.append(f"{error}{advice}")
    if problems:
        raise BadInput(some(problems, _NAMED_PROBLEMS, "\n"))
    if not by_skill:
        fix = (
            'Add one under "evals", with a "prompt" and "assertions".'
            if with_queries
            else "Set trigger_runs to 1 or more."
        )
        raise BadInput(f"{found.files[0] if found.files else found.root}: has no case to run. {fix}")
    return dict(sorted(by_skill.items()))


def _unread_tasks(skill: str, entries: Sequence[Entry]) -> Iterator[tuple[Task, Entry]]:
    """Yield a task with only an id and tags for each entry, with the entry. A repeated query counts once."""
    seen = Counter[str]()
    queries: dict[str, Entry] = {}
    for entry in entries:
        own = str(entry.id)
        if entry.is_query:
            # A query's place in its file changes too often to pair it with a baseline's.
            own = f"trigger-{hashlib.sha256(entry.prompt.encode()).hexdigest()[:8]}"
            if (first := queries.setdefault(own, entry)) is not entry and not (entry.problem or first.problem):
                if first.should_trigger != entry.should_trigger:
                    raise BadInput(f"{entry.where}: says the opposite of {first.where}, for the same text. Remove one.")
                continue
        seen[own] += 1
        task_id = f"{skill}/{own}~{seen[own]}" if seen[own] > 1 else f"{skill}/{own}"
        tag = names.TRIGGER_TAG if entry.is_query else names.CASE_TAG
        yield Task(id=task_id, steps=(), tags=(tag,), skill=skill), entry


def _task(unread: Task, entry: Entry, found: Layout, options: SkillsOptions, folder: Path) -> Task:
    if entry.problem:
        raise BadInput(entry.problem)
    skill = unread.skill or ""
    inputs = Inputs(entry, found.skills[skill], found.root)
    texts = tuple(assertion.text for assertion in entry.assertions)
    label = SkillEval(skill=skill, id=entry.id, name=entry.name, assertions=texts, should_trigger=entry.should_trigger)
    return unread.model_copy(
        update={
            "steps": (Step(prompt=inputs.prompt, graders=_graders(entry, skill, options)),),
            "input": Tree.from_files(inputs.files, folder) if inputs.files else None,
            "metadata": label.as_metadata() | ({"category": entry.category} if entry.category else {}),
            "repeats": options.trigger_runs if entry.is_query else None,
            "notes": tuple(sorted(inputs.notes)),
            "graders_file": entry.file.name,
        }
    )


def _graders(entry: Entry, skill: str, options: SkillsOptions) -> tuple[GraderSpec, ...]:
    if entry.is_query:
        rule = "used_skill" if entry.should_trigger else "never_used_skill"
        return (GraderSpec.model_validate({"type": "behaviour", "name": names.TRIGGER_CHECK, rule: skill}),)
    model = {"model": options.judge_model} if options.judge_model else {}
    assertions = [assertion._asdict() if assertion.detail else assertion.text for assertion in entry.assertions]
    judge = {"trace": True, **options.judge, **model, "type": "judge", "blind_to": skill, "assertions": assertions}
    loaded = {"type": "behaviour", "name": names.LOADED_CHECK, "required": False, "used_skill": skill}
    return GraderSpec.model_validate(judge), GraderSpec.model_validate(loaded)


def _variants(
    skills: Mapping[str, Skill], old: Mapping[str, Skill] | None, options: SkillsOptions
) -> Iterator[SuiteVariant]:
    new, earlier = tuple(skills.values()), tuple((old or {}).values())
    yield SuiteVariant(name=names.WITH_SKILL, tag=names.CASE_TAG, skills=new)
    yield SuiteVariant(name=names.OLD_SKILL if old else names.WITHOUT_SKILL, tag=names.CASE_TAG, skills=earlier)
    for name, given in ((names.TRIGGERS, new), (names.OLD_TRIGGERS, earlier)):
        if given:
            yield SuiteVariant(name=name, tag=names.TRIGGER_TAG, skills=given, max_turns=options.trigger_turns)


def _notes_on_old(skills: Mapping[str, Skill], old: Mapping[str, Skill]) -> Iterator[str]:
    if new := [name for name in skills if name not in old]:
        yield f"The old copy lacks these skills, so the control variant runs without them: {some(new)}."
    if same := [name for name in old if old[name].files.digest == skills[name].files.digest]:
        yield f"These skills are the same as their old copies, so any gain is due to chance: {some(same)}."
