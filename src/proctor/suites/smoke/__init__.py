"""OpenProse's smoke manifests, in the dialects of May and July 2026."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from proctor.core.errors import BadInput
from proctor.core.task import GraderSpec, Hook, Install, Step, Suite, Task
from proctor.core.userfiles import plain_name, read_text
from proctor.core.values import Settings, UserPath
from proctor.suites.base import Reader
from proctor.suites.smoke.cases import SmokeCase, read_cases
from proctor.suites.smoke.prompt import SKILL_TARGET, prompt_for

_MANIFEST = "manifest.json"
_USUAL_FOLDER = "tests/open-prose/smoke"
_USUAL_SKILL = "skills/open-prose"
_NO_SKILL = (
    f"its cases need the open-prose skill, and the repository has no {_USUAL_SKILL}/. "
    "Name the folder with --set skill=PATH, or go without it with --set skill=false."
)
_LOG = "vm.log.md"
_WATCHED = (
    *(_USUAL_SKILL, "packages/std", "packages/co", "tests/open-prose"),
    *(".github/scripts/openprose-smoke", ".github/workflows/openprose-smoke.yml"),
)
_MODEL = "anthropic/claude-sonnet-4-6"
# The original bounds subagents by time alone. This ends one that loops before it has spent that long.
_SUBAGENT_TURNS = 200
# Claude Code has renamed Task to Agent.
_CLAUDE_CODE = {"model": _MODEL, "tools": "Edit,Read,Write,Glob,Grep,Task,Agent,Skill"}
_BUILTIN = {"tools": "read,ls,grep,replace,write", "max_turns": None}
_RENDERED = r"(?<!(?i:\bnot|\bnever|n't)[ _-]+(?:yet |been |be )?)(?<![A-Za-z])rendered"
# Times are not stored, so the newest of several run folders is noted while the workspace is still there.
_NOTE_LATEST = """
[ -d runs ] && [ ! -L runs ] && cd runs || exit 0
rm -rf .latest; LC_ALL=C; shopt -s nullglob dotglob; seen=0; latest=
for folder in *; do
    [ -d "./$folder" ] && [ ! -L "./$folder" ] || continue
    seen=$((seen + 1))
    [ -n "$latest" ] && [ "./$latest" -nt "./$folder" ] || latest=$folder
done
[ $seen -lt 2 ] || printf %s "$latest" > .latest
"""


class SmokeOptions(Settings):
    skill: Literal[False] | UserPath | None = None
    """The skill's folder, or `false` to run without it. By default it is looked for in the repository."""
    dialect: Literal["may", "july"] | None = None
    """Which version of the smoke format the suite uses. By default this is recognised from its files."""


class SmokeReader(Reader):
    Options = SmokeOptions

    @classmethod
    def recognises(cls, root: Path) -> bool:
        if root.is_file():
            return root.suffix.lower() == ".json"
        manifest = _manifest_in(root)
        return manifest.is_file() and any(manifest.parent.glob("*.prose.md"))

    def read(self, options: SmokeOptions) -> Suite:
        manifest = self.root if self.root.is_file() else _manifest_in(self.root)
        cases = read_cases(manifest)
        july = options.dialect == "july" if options.dialect else any(case.outputRoot for case in cases)
        skill = _skill(options, manifest)

        def task_of(case: SmokeCase) -> Task:
            unread = Task(id=case.id, steps=(), tier=case.tier)
            return _task(case, manifest, skill, july=july) if self.wants(unread) else unread

        return Suite(
            name=manifest.resolve().parent.name if self.root.name == _MANIFEST else self.name,
            format="smoke",
            tasks=self._read_each(cases, task_of),
            defaults={"agent": "claude-code"},
            agent_defaults={"claude-code": {**_CLAUDE_CODE}, "builtin": {**_BUILTIN}},
            new_run_defaults={"claude-code": {"model": default_model(), "subagent_turns": _SUBAGENT_TURNS}},
            watched=_WATCHED,
            lacks=() if skill or options.skill is False else (f"{manifest}: {_NO_SKILL}",),
        )


def default_model() -> str:
    name = os.environ.get("OPENPROSE_SMOKE_MODEL", "").strip() or _MODEL
    return name if "/" in name else f"anthropic/{name}"


def _manifest_in(folder: Path) -> Path:
    usual = folder / _USUAL_FOLDER / _MANIFEST
    return usual if usual.is_file() else folder / _MANIFEST


def _skill(options: SmokeOptions, manifest: Path) -> tuple[Install, ...]:
    folder = _usual_skill(manifest) if options.skill is None else options.skill
    if not folder:
        return ()
    if not (folder / "SKILL.md").is_file():
        raise BadInput(f"{folder}: is not a skill, as it has no SKILL.md. Name the folder with --set skill=PATH.")
    return (Install.scan(folder, SKILL_TARGET, manifest),)


def _usual_skill(manifest: Path) -> Path | None:
    for folder in manifest.resolve().parents:
        if (folder / _USUAL_SKILL).is_dir():
            return folder / _USUAL_SKILL
        if (folder / ".git").exists():
            break
    return None


def _task(case: SmokeCase, manifest: Path, skill: tuple[Install, ...], *, july: bool) -> Task:
    root = (case.outputRoot or "world-model") if july else "bindings"
    where = f"{manifest}: case {case.id}"
    sources = tuple(Install.scan(_beside(manifest, name), name, where) for name in case.sources)
    for path in (_beside(manifest, name) for name in case.sources):
        if not read_text(path).strip():
            raise BadInput(f"{path}: is blank. Write the program in it, or take it out of case {case.id}.")
    step = Step(
        prompt=prompt_for(case, root, july=july),
        graders=(_grader(case, root, read_text(_beside(manifest, case.source))),),
        timeout=case.timeoutSeconds,
        collect=(Hook(command=_NOTE_LATEST, timeout=60),),
    )
    return Task(
        id=case.id,
        steps=(step,),
        install=(*skill, *sources),
        max_turns=case.maxTurns,
        tier=case.tier,
        metadata={
            "category": case.command,
            "expectedArtifacts": [*case.expectedArtifacts],
            "expectedOutputs": [*case.expectedOutputs],
            "outputRoot": root,
        },
        graders_file=manifest.name,
    )


def _beside(manifest: Path, name: str) -> Path:
    alike = (path for path in manifest.parent.iterdir() if plain_name(path.name) == plain_name(name))
    return manifest.with_name(name) if manifest.with_name(name).exists() else next(alike, manifest.with_name(name))


def _grader(case: SmokeCase, root: str, program: str) -> GraderSpec:
    bullets = list(_bullets(program))
    files: list[dict[str, Any]] = [{"path": _literal(name)} for name in case.expectedArtifacts]
    files += [{"path": f"{root}/**/{_literal(name)}.md", **_phrases(name, bullets)} for name in case.expectedOutputs]
    if root == "world-model":
        files += [{"path": "receipts/**", "any": True}, {"path": _LOG, "regex": _RENDERED}]
    unwanted = [name for section, name, rest in bullets if section == "expects not" and rest == "exists"]
    return GraderSpec.model_validate(
        {
            "type": "artifacts",
            "runs": "runs",
            "by_time": True,
            "files": files,
            "absent": [f"**/{_literal(name)}" for name in unwanted],
            "forbidden_markers": ["---error", "---test FAIL"],
            "required_markers": ["---test PASS"] if case.command == "test" else [],
            "markers_in": [_LOG],
            "fail_on": ["timeout", "crashed", "out_of_memory"],
        }
    )


def _bullets(program: str) -> Iterator[tuple[str, str, str]]:
    """Yield the section, the name and the remaining text of each bullet that starts with a name in backticks."""
    section = ""
    for line in re.sub(r"\n[ \t]+(?=[^\s*-])", " ", program).split("\n"):
        if line.startswith("#"):
            section = line.strip("# \t").lower()
        elif bullet := re.fullmatch(r"\s*[-*]\s+`([^`]+)`:?(.*)", line):
            yield section, bullet[1], bullet[2].strip()


def _phrases(output: str, bullets: list[tuple[str, str, str]]) -> dict[str, list[str]]:
    """Return the phrases that an output must contain and must lack, as the program's bullets state them."""
    contains, lacks = list[str](), list[str]()
    for section, rest in ((section, rest) for section, name, rest in bullets if name == output):
        asserted = re.findall(r"^contains (?:the (?:exact )?phrase )?`([^`]+)`\.?$", rest)
        if section == "expects not":
            lacks += asserted
        else:
            contains += re.findall(r"`([^`\s]+-smoke-pass)`", rest) + (asserted if section == "expects" else [])
    return {"contains": list(dict.fromkeys(contains)), "lacks": lacks}


def _literal(name: str) -> str:
    return name.replace("*", "\\*")
