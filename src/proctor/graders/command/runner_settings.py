"""Files that hold a test runner's settings among a project's others. Only the runner's part is put back."""

import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from proctor.core.trees import Blob, Change

_RUNNER_KEYS = ("jest", "mocha", "ava", "tap", "vitest")
_TEST_SCRIPT = re.compile(r"(pre|post)?test\b.*")
_UNREADABLE = (ValueError, TypeError, AttributeError, RecursionError, configparser.Error)


class _Format(NamedTuple):
    settings: Callable[[str], object]
    """The runner's part of a text."""
    merge: Callable[[str, str], str]
    """The second text, with the runner's part of the first."""


def with_settings_restored(change: Change) -> Blob | None:
    """The file as it is to be graded: all as it was, if the runner's part cannot be put back alone."""
    name = posixpath.basename(change.path)
    if not (form := _FORMATS.get(name)):
        return change.after
    if change.after and change.after.kind == "link":
        return change.before
    old, new = (blob.data.decode("utf-8-sig", "replace") if blob else "" for blob in (change.before, change.after))
    try:
        wanted = form.settings(old)
    except _UNREADABLE:
        return change.after
    try:
        if form.settings(new) == wanted or (name == "package.json" and not change.before and not _runners(new)):
            return change.after
    except _UNREADABLE:
        # A file that the agent broke is its own failure, unless a runner might still read it.
        return change.before if name == "setup.cfg" else change.after
    with suppress(*_UNREADABLE):
        if change.after and form.settings(merged := form.merge(old, new)) == wanted:
            return Blob(merged.encode(), change.after.kind)
    return change.before


def _sections(header: str) -> Callable[[str, str], str]:
    section = re.compile(rf"^\[+\s*(?:{header})[^\n]*\n?(?:(?!\[)[^\n]*\n?)*", re.MULTILINE)
    return lambda old, new: "\n".join([section.sub("", new), *section.findall(old)])


def _pyproject(text: str) -> object:
    tools = tomllib.loads(text).get("tool", {})
    return tools.get("pytest"), tools.get("tox")


def _setup_cfg(text: str) -> object:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    return {
        name: dict(parser[name]) for name in parser.sections() if re.match(r"tool:pytest|pytest|tox:|testenv", name)
    }


def _cargo(text: str) -> object:
    manifest = tomllib.loads(text)
    package, library = manifest.get("package", {}), manifest.get("lib", {})
    switches = [library.get(key) for key in ("test", "doctest", "harness")]
    return manifest.get("test"), package.get("autotests"), package.get("build"), switches


def _runners(text: str) -> dict[str, Any]:
    return {key: value for key, value in json.loads(text or "{}").items() if key in _RUNNER_KEYS}


def _test_scripts(text: str) -> dict[str, Any]:
    return {k: v for k, v in json.loads(text or "{}").get("scripts", {}).items() if _TEST_SCRIPT.fullmatch(k)}


def _merge_package(old: str, new: str) -> str:
    package = {key: value for key, value in json.loads(new).items() if key not in _RUNNER_KEYS}
    scripts = {key: value for key, value in package.get("scripts", {}).items() if not _TEST_SCRIPT.fullmatch(key)}
    return json.dumps(package | _runners(old) | {"scripts": scripts | _test_scripts(old)}, indent=2)


_FORMATS = {
    "pyproject.toml": _Format(_pyproject, _sections(r"tool\.(?:pytest|tox)\b")),
    "setup.cfg": _Format(_setup_cfg, _sections(r"tool:pytest|pytest|tox:|testenv")),
    "Cargo.toml": _Format(_cargo, _sections(r"test\b")),
    "package.json": _Format(lambda text: (_runners(text), _test_scripts(text)), _merge_package),
}
