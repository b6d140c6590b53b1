"""Restoring a test runner's settings in a file that has other settings too, such as pyproject.toml."""

import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from proctor.core.trees import Blob, Change
from proctor.graders.command.commands import TOX, Commands

_RUNNER_KEYS = ("jest", "mocha", "ava", "tap", "vitest")
_TEST_SCRIPT = re.compile(r"(?:pre|post)?(test\b.*)")
_LARGEST_TEXT = 4 << 20
_UNREADABLE = (ValueError, TypeError, AttributeError, RecursionError, configparser.Error)


class _Format(NamedTuple):
    settings: Callable[[str], object]
    """Returns the runner's settings from a file's text."""
    merge: Callable[[str, str], str]
    """Returns the second text, with the runner's settings taken from the first."""


def text_in(blob: Blob | None) -> str:
    """Return a file's text, or only its start if it is too large to be settings or source."""
    if not blob:
        return ""
    return (blob.data if blob.size <= _LARGEST_TEXT else next(blob.chunks())).decode("utf-8-sig", "replace")


def with_settings_restored(change: Change, commands: Commands) -> Blob | None:
    """Return a changed file with the test runner's settings put back as they were.

    If they cannot be put back alone, it returns the whole original file.
    """
    name = posixpath.basename(change.path)
    if not (form := _format_of(name, commands)):
        return change.after
    if change.after and (change.after.kind == "link" or change.after.size > _LARGEST_TEXT):
        return change.before
    old, new = text_in(change.before), text_in(change.after)
    try:
        wanted = form.settings(old)
    except _UNREADABLE:
        return change.after
    try:
        if form.settings(new) == wanted or (name == "package.json" and not change.before and not _runners(new)):
            return change.after
    except _UNREADABLE:
        # A file that the agent broke is its own failure, unless a runner might still read it.
        return change.before if name in ("setup.cfg", "tox.ini") else change.after
    with suppress(*_UNREADABLE):
        if change.after and form.settings(merged := form.merge(old, new)) == wanted:
            return Blob(merged.encode(), change.after.kind)
    return change.before


def _sections(header: str) -> Callable[[str, str], str]:
    section = re.compile(rf"^\[+\s*(?:{header})[^\n]*\n?(?:(?!\[)[^\n]*\n?)*", re.MULTILINE)
    return lambda old, new: "\n".join([section.sub("", new), *section.findall(old)])


def _pyproject(runners: str, text: str) -> object:
    tools = tomllib.loads(text).get("tool", {})
    return [tools.get(runner) for runner in runners.split("|")]


def _ini(header: str, text: str) -> object:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections() if re.match(header, name)}


def _cargo(text: str) -> object:
    manifest = tomllib.loads(text)
    package, library = manifest.get("package", {}), manifest.get("lib", {})
    switches = [library.get(key) for key in ("test", "doctest", "harness")]
    return manifest.get("test"), package.get("autotests"), package.get("build"), switches


def _runners(text: str) -> dict[str, Any]:
    return {key: value for key, value in json.loads(text or "{}").items() if key in _RUNNER_KEYS}


def _is_run(commands: Commands, script: str) -> bool:
    """Say whether the commands run this test script of a package, by its name or as its pre or post hook."""
    match = _TEST_SCRIPT.fullmatch(script)
    if not (match and commands.uses_package_scripts):
        return False
    return match[1] == "test" or bool(re.search(rf"\s{re.escape(match[1])}(?![\w:-])|test:\*", commands.text))


def _test_scripts(commands: Commands, text: str) -> dict[str, Any]:
    return {name: line for name, line in json.loads(text or "{}").get("scripts", {}).items() if _is_run(commands, name)}


def _merge_package(commands: Commands, old: str, new: str) -> str:
    package = {key: value for key, value in json.loads(new).items() if key not in _RUNNER_KEYS}
    scripts = {name: line for name, line in package.get("scripts", {}).items() if not _is_run(commands, name)}
    return json.dumps(package | _runners(old) | {"scripts": scripts | _test_scripts(commands, old)}, indent=2)


def _format_of(name: str, commands: Commands) -> _Format | None:
    match name:
        case "pyproject.toml":
            runners = "pytest|tox" if TOX.search(commands.text) else "pytest"
            return _Format(partial(_pyproject, runners), _sections(rf"tool\.(?:{runners})\b"))
        case "setup.cfg" | "tox.ini":
            header = "tool:pytest|pytest|tox:|testenv" if TOX.search(commands.text) else "tool:pytest|pytest"
            return _Format(partial(_ini, header), _sections(header))
        case "Cargo.toml":
            return _Format(_cargo, _sections(r"test\b"))
        case "package.json":
            return _Format(
                lambda text: (_runners(text), _test_scripts(commands, text)), partial(_merge_package, commands)
            )
    return None
