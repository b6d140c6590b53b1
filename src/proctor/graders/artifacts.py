"""Grading by what the agent left behind: files that must be there, what they hold, and markers in its output."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

import regex
from pydantic import AfterValidator, BeforeValidator, field_validator, model_validator

from proctor.core.records import Check, Grade
from proctor.core.text import clip, storable
from proctor.core.threads import offload
from proctor.core.trees import Blob
from proctor.core.userfiles import plain_name
from proctor.core.values import Settings, Texts
from proctor.graders.base import Evidence, Grader

LATEST = ".latest"
"""The file, beside the run folders, that names the newest one. A task's hook writes it, as changes have no times."""
_MATCH_SECONDS = 10
_WILDCARDS = {"**/": "(?:[^/]+/)*", "**": ".+", "*": "[^/]*", "\\*": r"\*"}

FoundFiles = Mapping[str, str]
_Result = tuple[str, list[str]]
"""A rule's name, and its problems."""


def _inside(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or path.startswith("/") or ".." in parts:
        raise ValueError(f"{path!r} is not a path in the workspace. Write a relative one, without `..`.")
    return plain_name("/".join(parts))


_Path = Annotated[str, AfterValidator(_inside)]


class FileRule(Settings):
    path: _Path
    """The file's path, which may hold `*` or `**`."""
    contains: Texts = ()
    """Texts that the file must hold."""
    lacks: Texts = ()
    """Texts that the file must not hold."""
    regex: Texts = ()
    """Regular expressions that must match in the file."""
    json_schema: dict[str, Any] | None = None
    """A JSON Schema that the file must satisfy."""
    any: bool = False
    """Let any file that matches the path satisfy the rule, and not only the first."""

    @field_validator("regex")
    @classmethod
    def _compile(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                regex.compile(pattern)
            except regex.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}.") from None
        return patterns

    @field_validator("json_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any]) -> dict[str, Any]:
        import jsonschema

        try:
            _validator(schema).check_schema(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"is not a JSON Schema: {error.message}.") from None
        return schema


def _as_rules(value: object) -> object:
    given = value if isinstance(value, list | tuple) else [value]
    return [{"path": item} if isinstance(item, str) else item for item in given]


class ArtifactsOptions(Settings):
    runs: _Path | None = None
    """A folder of run folders. The other paths then start in the latest of them, and not in the workspace."""
    files: Annotated[tuple[FileRule, ...], BeforeValidator(_as_rules)] = ()
    """Files that must exist and not be blank, each a path or a table of rules."""
    absent: Texts = ()
    """Paths that must not exist."""
    required_markers: Texts = ()
    """Texts with which a line must start, in the agent's output or in a file that `markers_in` matches."""
    markers_in: Texts = ("**",)
    """Globs of the files in which a required marker counts."""
    forbidden_markers: Texts = ()
    """Texts with which no line may start, in the agent's output or in a file that it wrote."""
    fail_on: Texts = ()
    """Stop reasons, such as `timeout`, that fail the task whatever the agent left."""
    by_time: bool = False
    """Take the run folder that `.latest` names, as the smoke format does. Otherwise the greatest name is the latest."""

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not (self.runs or self.files or self.absent or self.required_markers or self.forbidden_markers):
            raise ValueError("checks nothing. Add files, absent, required_markers or forbidden_markers.")
        if not all(marker.strip() for marker in (*self.required_markers, *self.forbidden_markers)):
            raise ValueError("a blank marker would match every line. Remove it.")
        return self


class ArtifactsGrader(Grader):
    Options = ArtifactsOptions
    options: ArtifactsOptions

    @property
    def starts_processes(self) -> bool:  # type: ignore[override]
        return self.options.by_time

    def describe(self) -> str:
        return "artifacts" + (f" in the latest folder of {self.options.runs}/" if self.options.runs else "")

    async def grade(self, evidence: Evidence) -> Grade:
        return await offload(partial(self._grade, evidence))

    def _grade(self, evidence: Evidence) -> Grade:
        left = {change.path: change.after for change in (*evidence.by_products, *evidence.changes)}
        written = _texts(left)
        start = dict(evidence.task.input.files()) if evidence.task.input else {}
        whole = _texts({**start, **left})
        folder = self._latest(whole)
        results = [*self._file_results(whole, folder), *self._marker_results(evidence, written, folder or "")]
        if self.options.fail_on:
            reason = evidence.work.stop.reason
            stopped = [f"the agent's stop reason is {reason}"] if reason in self.options.fail_on else []
            results.insert(0, ("stop reason", stopped))
        problems = [problem for _, found in results for problem in found]
        return Grade(
            grader="artifacts",
            passed=not problems,
            summary=clip(storable("; ".join(problems)), 1000) or "all there",
            output=clip(storable("\n".join(problems)), 8000),
            facts={"folder": folder, "problems": len(problems)},
            checks=tuple(
                Check(
                    name=storable(name),
                    status="failed" if found else "passed",
                    message=clip(storable("; ".join(found)), 1000),
                )
                for name, found in results
            ),
        )

    def _latest(self, files: FoundFiles) -> str | None:
        """Return the latest run folder with a trailing slash, or None if there is none. Without `runs` it is empty."""
        if not self.options.runs:
            return ""
        inner = _below(f"{self.options.runs}/", files)
        named = inner.get(LATEST) if self.options.by_time else None
        name = named or max((path.partition("/")[0] for path in inner if "/" in path), default=None)
        return name and f"{self.options.runs}/{plain_name(name)}/"

    def _file_results(self, whole: FoundFiles, folder: str | None) -> Iterator[_Result]:
        if self.options.runs:
            yield "run folder", [] if folder else [f"{self.options.runs}/ holds no run folder"]
        if folder is None:
            return
        files = _below(folder, whole)
        for rule in self.options.files:
            found = _matching(rule.path, files)
            problems = [
                [f"{folder}{path} {problem}" for problem in _content_problems(rule, files[path])]
                for path in (found if rule.any else found[:1])
            ]
            yield f"file {rule.path}", min(problems, key=len, default=[f"{folder}{rule.path} is missing"])
        for pattern in self.options.absent:
            yield f"absent {pattern}", [f"{folder}{path} must not exist" for path in _matching(pattern, files)[:1]]

    def _marker_results(self, evidence: Evidence, written: FoundFiles, folder: str) -> Iterator[_Result]:
        options = self.options
        if not (options.required_markers or options.forbidden_markers):
            return
        # A copy of a file that the agent was given only quotes its markers.
        given = _given_texts(evidence)
        own = {path: text for path, text in written.items() if text.strip() not in given}
        said, latest = _said(evidence), _below(folder, own)
        watched = {path: text for path, text in own.items() if not options.runs or path.startswith(f"{options.runs}/")}
        for marker in options.forbidden_markers:
            places = [place for place, text in (said | watched).items() if _has_line(text, marker)]
            yield f"forbidden marker {marker}", [f"a line of {place} starts with {marker!r}" for place in places[:1]]
        counted = [latest[path] for pattern in options.markers_in for path in _matching(pattern, latest)]
        for marker in options.required_markers:
            found = any(_has_line(text, marker) for text in (*said.values(), *counted))
            yield f"required marker {marker}", [] if found else [f"no line starts with {marker!r}"]


def _content_problems(rule: FileRule, text: str) -> Iterator[str]:
    if not text.strip():
        yield "is blank"
        return
    yield from (f"does not contain {phrase!r}" for phrase in rule.contains if phrase not in text)
    yield from (f"contains {phrase!r}" for phrase in rule.lacks if phrase in text)
    for pattern in rule.regex:
        if not regex.search(pattern, text, regex.MULTILINE, timeout=_MATCH_SECONDS):
            yield f"does not match /{pattern}/"
    if rule.json_schema is not None:
        try:
            data = json.loads(text, parse_constant=_refuse_constant)
        except (ValueError, RecursionError) as error:
            yield f"is not JSON: {error}"
            return
        if breach := next(_validator(rule.json_schema).iter_errors(data), None):
            yield f"breaks its schema at {breach.json_path}: {clip(breach.message, 200)}"


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def _validator(schema: dict[str, Any]) -> Any:
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry

    # With a registry of its own, it never fetches a $ref from the network.
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def _matching(pattern: str, files: FoundFiles) -> list[str]:
    """Return the paths that match a pattern, in the order of a depth-first walk."""
    pieces = regex.split(r"(\\\*|\*\*/|\*\*|\*)", pattern)
    compiled = regex.compile("".join(_WILDCARDS.get(piece) or regex.escape(piece) for piece in pieces), regex.DOTALL)
    return sorted(filter(compiled.fullmatch, files), key=lambda path: path.split("/"))


def _below(folder: str, files: FoundFiles) -> dict[str, str]:
    return {path.removeprefix(folder): text for path, text in files.items() if path.startswith(folder)}


def _texts(blobs: Mapping[str, Blob | None]) -> dict[str, str]:
    return {plain_name(path): _decoded(blob.data) for path, blob in blobs.items() if blob and blob.kind != "link"}


def _decoded(data: bytes) -> str:
    """Decode as UTF-8, or as UTF-16 after its byte-order mark, with LF line ends."""
    # Three bytes hold either mark. Given four, it would take a log that starts with a NUL for UTF-16 or UTF-32.
    return data.decode(json.detect_encoding(data[:3]), "replace").replace("\r\n", "\n")


def _has_line(text: str, marker: str) -> bool:
    return f"\n{marker}" in f"\n{text}"


def _given_texts(evidence: Evidence) -> set[str]:
    trees = filter(None, [evidence.task.input, *(item.source for item in evidence.task.install)])
    return {_decoded(blob.data).strip() for tree in trees for _, blob in tree.files()}


def _said(evidence: Evidence) -> dict[str, str]:
    """Return the agent's last reply, stdout and stderr. The reply is included because a CLI prints only events."""
    journal = evidence.journal
    logs = {f"its {name}": _decoded(journal.read_log(f"{name}.log")) for name in ("stdout", "stderr")}
    return {"the last reply": evidence.transcript.last_reply} | logs
