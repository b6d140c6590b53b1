"""JavaScript and TypeScript projects of npm, pnpm and Yarn, tested by Jest, Vitest, Mocha or Node's own runner."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property
from typing import Any, NamedTuple

from proctor.generate.history.projects.base import REPORT, Install, Project, Toolchain, host_toolchain

_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"'&;|])+|&&|\|\||[;|&]""")
_SEPARATORS = frozenset({"&&", "||", ";", "|", "&"})
_SCRIPT_RUNNERS = frozenset({"npm", "pnpm", "yarn", "run-s", "run-p", "npm-run-all"})
_BUILDS = re.compile(r"(tsc|tsup|tsdown|babel|rollup|esbuild|swc|unbuild|obuild|webpack|microbundle)\b(?!.*--noEmit)")
_RUNS_TO_TRY = 2
_PNPM_BY_LOCK = {"5": "7", "6": "8", "9": "10"}
_JEST_JUNIT = "npm install --silent --no-audit --prefix ~/.jest-junit jest-junit@16"
# The project's own scripts would need git, or build files that the work would then leave stale.
_QUIET = "--ignore-scripts --no-audit --no-fund --loglevel=error"
_BUILD_DEPENDENCIES = "{ npm rebuild --loglevel=error $(ls node_modules) || true; }"


class _Runner(NamedTuple):
    program: re.Pattern[str]
    line: str
    """The command that writes a report. `{}` stands for the arguments of the project's own script."""
    switches: str
    """A pattern for the flags to leave out: those that report, measure coverage, watch or stop early."""
    options: str
    """A pattern for the flags with a value to leave out."""


_RUNNERS = {
    "vitest": _Runner(
        re.compile(r"(.*/)?vitest(\.mjs)?"),
        f"vitest run {{}} --coverage.enabled=false --reporter=junit --outputFile={REPORT}",
        r"run|dev|watch|--(run|watch|ui|coverage.*|typecheck.*)",
        r"--(reporter|outputFile.*|bail)",
    ),
    "jest": _Runner(
        re.compile(r"(.*/)?jest(\.js)?"),
        f"JEST_JUNIT_OUTPUT_FILE={REPORT} JEST_JUNIT_CLASSNAME='{{filepath}}'"
        " JEST_JUNIT_TITLE='{classname} {title}' jest {} --ci --coverage=false"
        " --reporters=default --reporters=$HOME/.jest-junit/node_modules/jest-junit",
        r"-b|--(coverage|collectCoverage|watch|watchAll|bail|ci)",
        r"--reporters",
    ),
    "mocha": _Runner(
        re.compile(r"(.*/)?_?mocha(\.js)?"),
        # Its usual limit of 2 s would make tests flaky on a busy machine.
        f"mocha {{}} --timeout 20000 --reporter xunit -O output={REPORT}",
        r"-[bw]|--(bail|watch)?",
        r"-[ROt]|--(reporter|reporter-options?|timeouts?)",
    ),
    "node": _Runner(
        re.compile(r"node|tsx"),
        f"--test-reporter=junit --test-reporter-destination={REPORT} {{}}",
        r"--(experimental-test-coverage|test-coverage.*|watch)",
        r"--test-reporter(-destination)?",
    ),
}


class JavaScript(Project):
    name = "JavaScript"
    suffixes = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".vue", ".svelte")
    dependency_files = re.compile(
        r"([\w.-]+/[\w.-]+/)?package\.json|(package-lock|npm-shrinkwrap)\.json|pnpm-(lock|workspace)\.yaml|yarn\.lock"
    )

    def installs(self, dates: Sequence[datetime]) -> Iterator[Install]:
        if (
            not any(self._table(key) for key in ("dependencies", "devDependencies"))
            and "workspaces" not in self._package
        ):
            yield Install(None)
            return
        after = f" && {_JEST_JUNIT}" if any(name == "jest" for name, _ in self._runs()) else ""
        for locked in self._locked_installs():
            yield Install(locked + after)
        loose = f"npm install {_QUIET} --no-package-lock --legacy-peer-deps"
        for date in dates:
            yield Install(f"{loose} --before={date:%Y-%m-%dT%H:%M:%SZ} && {_BUILD_DEPENDENCIES}{after}", date)
        yield Install(f"{loose} && {_BUILD_DEPENDENCIES}{after}", is_todays=True)

    def test_commands(self) -> Iterator[str]:
        # The first may run something else, such as the tests of types.
        for line in list(dict.fromkeys(line for _, line in self._runs()))[:_RUNS_TO_TRY]:
            yield line
            if builds := [" ".join(words) for words in self._commands("build")]:
                yield "; ".join([*builds, line])

    @classmethod
    @cache
    def toolchain(cls) -> Toolchain:
        found = host_toolchain("node", "node", "--print", "process.execPath", depth=2)
        return Toolchain(("/workspace/node_modules/.bin", *found.path), found.mounts)

    @cached_property
    def _package(self) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(package := json.loads(self.files.text("package.json")), dict):
                return package
        return {}

    def _table(self, key: str) -> dict[str, Any]:
        return table if isinstance(table := self._package.get(key), dict) else {}

    def _locked_installs(self) -> Iterator[str]:
        if lock := re.match(r"lockfileVersion: '?(\d+)", self.files.text("pnpm-lock.yaml")):
            settings = "--config.manage-package-manager-versions=false --config.package-manager-strict=false"
            flags = f"--frozen-lockfile --ignore-scripts --store-dir /tmp/pnpm --package-import-method copy {settings}"
            yield f"npx --yes pnpm@{_PNPM_BY_LOCK.get(lock[1], 'latest')} install {flags} --reporter append-only"
        if "package-lock.json" in self.files or "npm-shrinkwrap.json" in self.files:
            yield f"npm ci {_QUIET} --legacy-peer-deps && {_BUILD_DEPENDENCIES}"
        if "yarn lockfile v1" in self.files.text("yarn.lock"):
            flags = "--frozen-lockfile --ignore-scripts --ignore-engines --cache-folder /tmp/yarn --silent"
            yield f"npx --yes yarn@1 install {flags} && {_BUILD_DEPENDENCIES}"

    def _runs(self) -> Iterator[tuple[str, str]]:
        """Yield each runner that the project seems to use, the likeliest first, with a command for it."""
        scripts = self._table("scripts")
        for script in ("test", *(name for name in scripts if re.match(r"test.|unit|jest|mocha|vitest", name))):
            builds: list[str] = []
            for words in self._commands(script):
                if found := _with_report(words):
                    yield found[0], "; ".join([*builds, found[1]])
                elif _BUILDS.match(" ".join(words)):
                    builds.append(" ".join(words))
        for name in ("vitest", "jest", "mocha"):
            if name in self._table("devDependencies") and (found := _with_report([name])):
                yield found
        tests = (path for path in self.files.entries if "test" in path and path.endswith(self.suffixes))
        if "node:test" in self.files.text(next(tests, "")) and (found := _with_report(["node", "--test"])):
            yield found

    def _commands(self, script: str, callers: tuple[str, ...] = ()) -> Iterator[list[str]]:
        """Yield the words of each command that a package script runs, through the scripts that it calls."""
        scripts, words = self._table("scripts"), list[str]()
        if script in callers or script not in scripts:
            return
        callers = (*callers, script)
        yield from self._commands(f"pre{script}", callers)
        for word in (*_WORD.findall(str(scripts[script])), ";"):
            if word not in _SEPARATORS:
                words.append(word)
                continue
            start = next((at for at, each in enumerate(words) if each in _SCRIPT_RUNNERS), len(words))
            if called := [name for name in words[start + 1 :] if name in scripts]:
                for name in called:
                    yield from self._commands(name, callers)
            elif words:
                yield words
            words = []


def _with_report(words: Sequence[str]) -> tuple[str, str] | None:
    """Return the test runner that a command starts, and a version of the command that writes a JUnit report."""
    for name, runner in _RUNNERS.items():
        at = next((at for at, word in enumerate(words) if runner.program.fullmatch(word)), None)
        if at is None or (name == "node" and "--test" not in words):
            continue
        variables = [word for word in words[:at] if re.match(r"[A-Z_]+=", word)]
        if "node" in words[:at] and (flags := [word for word in words[words.index("node") : at] if word[0] == "-"]):
            variables.append(f"NODE_OPTIONS='{' '.join(flags)}'")
        kept, rest = [], iter(words[at + 1 :])
        for word in rest:
            flag, equals, _ = word.partition("=")
            if re.fullmatch(runner.options, flag):
                _ = equals or next(rest, None)
            elif not re.fullmatch(runner.switches, flag):
                kept.append(word)
        line = runner.line.replace(" {}", "".join(f" {word}" for word in kept))
        return name, " ".join([*variables, f"{words[at]} {line}" if name == "node" else line])
    return None
