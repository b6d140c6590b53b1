"""Turning a Dockerfile into a shell script, which runs in a container of its base image."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.userfiles import read_text

_COPIED_AT = "/run/proctor-copied"
_WITHOUT_EFFECT = {"CMD", "ENTRYPOINT", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "STOPSIGNAL", "VOLUME", "SHELL"}
_PIECE = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\]"""
_FLAGS = re.compile(r"(--\S+\s+)*")


@dataclass
class SetUpScript:
    lines: list[str] = field(default_factory=lambda: ["cd /"])
    exports: list[str] = field(default_factory=list)
    mounts: dict[str, Path] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    """The sources of COPY instructions that match no file, and are skipped."""


def bases(dockerfile: Path) -> list[str]:
    """Return the image of each FROM line."""
    return [word for _, verb, text in _instructions(dockerfile) if verb == "FROM" for word in _words(text)[:1]]


def replay(dockerfile: Path, sources: Callable[[str], list[Path]]) -> SetUpScript:
    """Return a shell script that does what a Dockerfile does.

    `sources` returns the files that a COPY pattern matches. Raises `BadInput` for an instruction that needs a real
    build.
    """
    script, stages = SetUpScript(), 0
    for number, verb, text in _instructions(dockerfile):
        try:
            stages += verb == "FROM"
            if stages > 1 or re.search(r"(?<!<)<<-?['\"]?[A-Za-z_]\w*['\"]?(\s*$|\s+[>/|])", text):
                raise ValueError("a second stage or a here-document cannot be replayed as a script")
            _add(script, verb, text, sources)
        except ValueError as error:
            raise BadInput(
                f"{dockerfile}: line {number}: {error}. "
                "Change that line, or build the image with --set image_mode=build."
            ) from None
    if not stages:
        raise BadInput(f"{dockerfile}: has no FROM line, so it may be truncated. Fetch the package again.")
    return script


def _add(script: SetUpScript, verb: str, text: str, sources: Callable[[str], list[Path]]) -> None:
    if verb == "RUN":
        line = shlex.join(listed) if (listed := _json_list(text)) else _without_flags(text)
        # Packages that compile against the base image's libraries need to see them.
        line = line.replace("pip install", "pip install --no-build-isolation", "--no-build-isolation" not in line)
        script.lines.append(f'"${{BASH:-sh}}" -c {shlex.quote(line)}')
    elif verb in ("ENV", "ARG"):
        variables = _variables(text)
        script.lines += [f"export {name}={value}" for name, value in variables.items()]
        script.exports += variables if verb == "ENV" else ()
    elif verb == "WORKDIR":
        script.lines.append(f"mkdir -p {_expanding(text)} && cd {_expanding(text)}")
    elif verb in ("COPY", "ADD"):
        _copy(script, verb, text, sources)
    elif verb not in {"FROM", *_WITHOUT_EFFECT} and (verb, text) not in (("USER", "root"), ("USER", "0")):
        raise ValueError(f"{verb} cannot be replayed as a script")


def _copy(script: SetUpScript, verb: str, text: str, sources: Callable[[str], list[Path]]) -> None:
    *patterns, target = _words(text) or [""]
    if not patterns or "--from" in text or "://" in text:
        raise ValueError(f"only a {verb} of the package's own files can be replayed")
    for pattern in patterns:
        if not (found := sources(pattern)):
            script.missing.append(pattern)
        for source in found:
            script.mounts[seen := posixpath.join(_COPIED_AT, str(len(script.mounts)), source.name)] = source
            at, to = shlex.quote(seen), _expanding(target)
            if source.is_dir():
                script.lines.append(f"mkdir -p {to} && cp -R {at}/. {to}")
            elif verb == "ADD" and re.search(r"\.(tar(\.\w+)?|tgz)$", source.name):
                script.lines.append(f"mkdir -p {to} && tar -xf {at} -C {to}")
            else:
                script.lines.append(f"mkdir -p {_expanding(posixpath.dirname(target) or '.')} && cp {at} {to}")


def _instructions(dockerfile: Path) -> Iterator[tuple[int, str, str]]:
    start, joined = 0, ""
    for number, line in enumerate([*read_text(dockerfile).split("\n"), "LABEL"], 1):
        if line.strip() and not line.lstrip().startswith("#"):
            start, joined = start if joined else number, joined + line.rstrip()
            if joined.endswith("\\"):
                joined = joined[:-1]
                continue
            verb, text = [*joined.split(None, 1), ""][:2]
            yield start, verb.upper(), text
            joined = ""


def _variables(text: str) -> dict[str, str]:
    """Return the variables of an ENV or ARG instruction, with each value quoted for the shell."""
    name, value = [*text.split(None, 1), "", ""][:2]
    if "=" in name:
        pairs = [word.partition("=")[::2] for word in re.findall(f"(?:{_PIECE})+", text)]
    else:
        pairs = [(name, value or f"${name}")]
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name, _ in pairs):
        raise ValueError("a variable's name is not valid in a shell")
    return {name: _expanding(value) for name, value in pairs}


def _expanding(text: str) -> str:
    """Quote a text as one shell word, in which only variables are expanded."""

    def quoted(piece: str) -> str:
        if piece[0] in "'\\":
            return piece
        return re.sub(r"(?<!\\)(`|\$(?=\())", r"\\\1", piece if piece[0] == '"' else f'"{piece}"')

    return "".join(map(quoted, re.findall(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^'"\\]+""", text))) or '""'


def _words(text: str) -> list[str]:
    return _json_list(text) or _without_flags(text).split()


def _json_list(text: str) -> list[str] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(_without_flags(text)), list):
            return list(map(str, listed))
    return None


def _without_flags(text: str) -> str:
    return _FLAGS.sub("", text, count=1)
