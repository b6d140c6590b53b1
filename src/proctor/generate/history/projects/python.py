"""Python projects of pip, uv and Poetry. All are installed by uv, and tested by pytest, which also runs unittest."""

import configparser
import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from proctor.core.git import GitFailed, git_words
from proctor.generate.history.projects.base import REPORT, Install, Project, Toolchain

_FOR_TESTS = re.compile(r"tests?|testing|unit[_-]?tests?|test[_-]core")
_FOR_DEVELOPERS = re.compile(r"dev|develop|development")
_REQUIREMENTS = re.compile(r"(?:(\w+)[/_-])?requirements(?:[/_-]([\w-]+))?\.txt")
_REQUIREMENT = re.compile(r"[A-Za-z][\w.-]*(\[[\w, -]+\])?\s*([<>=!~;][^{}:@#]*)?")
# Earlier releases of these do not work on today's Pythons, or cannot install in place.
_TOOLS = ("pytest", "pluggy", "py", "setuptools", "wheel", "flit-core", "poetry-core", "hatchling", "packaging")
_TOOLS_DATE = datetime(2024, 1, 1, tzinfo=UTC)
_VERSION_VARIABLES = {
    "setuptools[_-]scm|hatch[_-]vcs|flit[_-]scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    'source = "scm"': "PDM_BUILD_SCM_VERSION",
    "poetry.dynamic.versioning": "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "uv.dynamic.versioning": "UV_DYNAMIC_VERSIONING_BYPASS",
    r"\bpbr\b": "PBR_VERSION",
}


class Python(Project):
    name = "Python"
    suffixes = (".py", ".pyi", ".pyx")
    dependency_files = re.compile(
        rf"pyproject\.toml|setup\.(py|cfg)|(uv|poetry)\.lock|tox\.ini|{_REQUIREMENTS.pattern}"
    )

    def installs(self, dates: Sequence[datetime]) -> Iterator[Install]:
        python = self._setting("project", "requires-python") or ">=3"
        start = f"{self._version_variables()}uv venv -q --no-project --python {shlex.quote(str(python))} .venv"
        if "uv.lock" in self.files:
            groups = [f"--group={name}" for name in self._groups] + [f"--extra={name}" for name in self._extras]
            chosen = shlex.join(["--no-default-groups", *groups] if groups else [])
            sync = f"uv sync -q --frozen --python .venv --compile-bytecode {chosen}".strip()
            yield Install(f"{start} && {sync} && {_pip(['pytest'], dates[0])}")
        wanted = [*self._itself(), *self._for_tests()]
        with_pytest = wanted if "pytest" in wanted else [*wanted, "pytest"]
        for date in dates:
            yield Install(f"{start} && {_pip(with_pytest, date)}", date)
        yield Install(f"{start} && {_pip(with_pytest, None)}", is_todays=True)
        yield Install(f"{start} && {_pip([*self._itself(), 'pytest'], None)}", is_todays=True)
        if not wanted:
            yield Install(None)

    def test_commands(self) -> Iterator[str]:
        # Its usual tracebacks take far longer than the tests, where most of those fail.
        line = f"python3 -m pytest -q --tb=native --maxfail=0 --continue-on-collection-errors --junitxml={REPORT}"
        if not self._is_package and any(path.startswith("src/") for path in self.files.entries):
            line = f"PYTHONPATH=src {line}"
        settings = self._build_files + self.files.text("tox.ini")
        if "python_files" not in settings and not {"pytest.ini", ".pytest.ini", "pytest.toml"} & {*self.files.entries}:
            # These are also the files that unittest finds.
            line += " -o python_files='test*.py *_test.py *_tests.py'" if self._has_other_test_names else ""
        yield line
        # The project's own options may need a plug-in that nothing lists.
        yield f"{line} -o addopts= -W default"

    @classmethod
    def toolchain(cls) -> Toolchain:
        return Toolchain(("/workspace/.venv/bin",))

    @cached_property
    def _pyproject(self) -> dict[str, Any]:
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(self.files.text("pyproject.toml"))
        return {}

    @cached_property
    def _build_files(self) -> str:
        return "\n".join(map(self.files.text, ("pyproject.toml", "setup.py", "setup.cfg")))

    @property
    def _is_package(self) -> bool:
        if self._setting("tool", "poetry", "package-mode") is False or self._setting("tool", "uv", "package") is False:
            return False
        if "setup.py" in self.files or "build-system" in self._pyproject:
            return True
        # Without a build system, uv takes a project for an application.
        return "project" in self._pyproject and "uv.lock" not in self.files

    @property
    def _has_other_test_names(self) -> bool:
        names = [path.rpartition("/")[2] for path in self.files.entries if path.endswith(".py")]
        return not any(name.startswith("test_") for name in names) or "tests.py" in names

    @property
    def _groups(self) -> list[str]:
        return _chosen(self._table("dependency-groups"))

    @property
    def _extras(self) -> list[str]:
        named = list(self._table("project", "optional-dependencies") or self._table("tool", "poetry", "extras"))
        if not named and "extras_require" in self._build_files:
            # Running setup.py is the only exact way, and uv passes over an extra that does not exist.
            named = re.findall(r"""\b(\w+)["']?\s*(?::|\]?\s*=)""", self._build_files)
        return _chosen(named, or_developers=not self._groups)

    def _itself(self) -> list[str]:
        extras = f"[{','.join(self._extras)}]" if self._extras else ""
        if self._is_package:
            return ["-e", f".{extras}", *self._locked(self._table("tool", "poetry", "dependencies"))]
        if "project" in self._pyproject:
            return ["-r", "pyproject.toml", *(f"--extra={name}" for name in self._extras)]
        plain = ["-r", "requirements.txt"] if "requirements.txt" in self.files else []
        return [*plain, *self._locked(self._table("tool", "poetry", "dependencies"))]

    def _for_tests(self) -> list[str]:
        files = {path: match[2] or match[1] for path in self.files.entries if (match := _REQUIREMENTS.fullmatch(path))}
        names = _chosen([name for name in files.values() if name], or_developers=not (self._groups or self._extras))
        wanted = [f"--group={name}" for name in self._groups]
        wanted += (word for path, name in files.items() if name in names for word in ("-r", path))
        groups = self._table("tool", "poetry", "group")
        for name in sorted({*_chosen(groups), "dev"}):
            wanted += self._locked(self._table("tool", "poetry", "group", name, "dependencies"))
        wanted += self._locked(self._table("tool", "poetry", "dev-dependencies"))
        if wanted or self._extras:
            return wanted
        return [line.strip() for line in self._listed_by_tools() if _REQUIREMENT.fullmatch(line.strip())]

    def _listed_by_tools(self) -> Iterator[str]:
        hatch, pdm = self._table("tool", "hatch", "envs"), self._table("tool", "pdm", "dev-dependencies")
        lists = [self._setting("tool", "uv", "dev-dependencies"), *(pdm[name] for name in _chosen(pdm))]
        for name in _chosen(hatch) or ["hatch-test", "default"]:
            lists += (self._setting("tool", "hatch", "envs", name, k) for k in ("dependencies", "extra-dependencies"))
        lists.append(self._setting("tool", "tox", "env_run_base", "deps"))
        yield from (str(line) for lines in lists if isinstance(lines, list) for line in lines)
        with suppress(configparser.Error):
            (tox := configparser.RawConfigParser(strict=False)).read_string(self.files.text("tox.ini"))
            yield from tox.get("testenv", "deps").splitlines()

    def _locked(self, dependencies: dict[str, Any]) -> list[str]:
        """Return Poetry's unconditional dependencies, at the versions of its lock file."""
        versions = self._poetry_versions
        conditional = {"python", "markers", "platform", "optional", "git", "path", "url"}
        names = (
            name
            for name, wanted in dependencies.items()
            if name != "python"
            and (isinstance(wanted, str) or (isinstance(wanted, dict) and not conditional & {*wanted}))
        )
        return [f"{name}=={versions[_plain(name)]}" if _plain(name) in versions else name for name in names]

    @cached_property
    def _poetry_versions(self) -> dict[str, str]:
        pairs = re.findall(r'^name = "(.+)"\n(?:.+\n)*?version = "(.+)"', self.files.text("poetry.lock"), re.MULTILINE)
        return {_plain(name): version for name, version in pairs}

    def _version_variables(self) -> str:
        """Give a version to the build tools that would ask git for it, as `prepare` sees no history."""
        names = [name for tool, name in _VERSION_VARIABLES.items() if re.search(tool, self._build_files)]
        version = "0.0.0"
        with suppress(GitFailed):
            [tag] = git_words(self.files.repository, "describe", "--tags", "--abbrev=0", self.files.commit)
            version = next(iter(re.findall(r"\d+(?:\.\d+)+", tag)), version)
        return "".join(f"export {name}={version}; " for name in names)

    def _setting(self, *keys: str) -> Any:
        value: Any = self._pyproject
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _table(self, *keys: str) -> dict[str, Any]:
        return table if isinstance(table := self._setting(*keys), dict) else {}


def _chosen(names: Sequence[str] | dict[str, Any], *, or_developers: bool = True) -> list[str]:
    """Return the names of the dependency groups for tests or, if there are none, of those for developers."""
    found = sorted({name for name in names if _FOR_TESTS.fullmatch(name)})
    return found or sorted({name for name in names if or_developers and _FOR_DEVELOPERS.fullmatch(name)})


def _pip(wanted: Sequence[str], date: datetime | None) -> str:
    limits = [f"--exclude-newer={date:%Y-%m-%dT%H:%M:%SZ}"] if date else []
    if date and date < _TOOLS_DATE:
        limits += (f"--exclude-newer-package={tool}={_TOOLS_DATE:%Y-%m-%d}" for tool in _TOOLS)
    return shlex.join(["uv", "pip", "install", "-q", "--python", ".venv", "--compile-bytecode", *limits, *wanted])


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
