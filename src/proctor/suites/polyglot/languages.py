"""The six languages: how the tests of each are run, and what they need."""

import json
import re
import tomllib
from pathlib import Path
from typing import ClassVar, NamedTuple

from proctor.core.errors import BadInput
from proctor.core.task import Environment, HealthCheck, Prepare
from proctor.core.trees import Blob, Tree


class Files(NamedTuple):
    """An exercise's files, by their paths in the workspace."""

    stubs: dict[str, Blob]
    hidden: dict[str, Blob]
    """The tests, their helpers and the build files, which the agent does not get."""
    example: dict[str, Blob]


class Language:
    name: ClassVar[str]
    suffix: ClassVar[str]
    """The suffix of its test files."""
    test: ClassVar[str]
    """The command that runs the tests."""
    tools: ClassVar[str]
    """The programs that the test command needs, in words for an error message."""
    probe: ClassVar[str]
    """A command that fails if those programs are missing."""
    switched_off: ClassVar[tuple[bytes, bytes] | None] = None
    """A pattern that matches the marker of a disabled test, and the replacement that enables it."""

    def with_all_tests(self, test: Blob) -> Blob:
        return Blob(re.sub(*self.switched_off, test.data), test.kind) if self.switched_off else test

    def environment(self, exercise: str, files: Files, scratch: Path) -> Environment:
        """Return an exercise's environment. Its health check makes a missing toolchain an error, not a failure."""
        check = HealthCheck(command=self.probe, interval=0, timeout=120, start_period=0, start_interval=0, retries=1)
        return Environment(workdir=self.workdir(exercise), prepare=self.prepare(files, scratch), health=check)

    def workdir(self, exercise: str) -> str:
        return "/workspace"

    def prepare(self, files: Files, scratch: Path) -> Prepare | None:
        """Return a command to run once before any tests, such as a download, since tests have no network."""
        return None


class _Python(Language):
    name, suffix, test = "python", ".py", "pytest"
    tools, probe = "pytest", "pytest --version"


class _Go(Language):
    name, suffix, test = "go", ".go", "go test ./..."
    tools, probe = "Go 1.21 or later", "go list slices"

    def prepare(self, files: Files, scratch: Path) -> Prepare:
        # This fills the build cache, or each grade would compile the standard library again.
        test = 'package empty\n\nimport "testing"\n\nfunc TestRuns(t *testing.T) {}\n'
        module = Tree.from_files({"go.mod": "module empty\n", "empty_test.go": test}, scratch)
        return Prepare(command=self.test, files=module)


class _Cpp(Language):
    name, suffix = "cpp", ".cpp"
    test = "mkdir -p build && cd build && cmake -DEXERCISM_RUN_ALL_TESTS=1 -G 'Unix Makefiles' .. 2>&1 && make 2>&1"
    tools = "CMake, make, a C++ compiler and Boost.Date_Time"
    probe = (
        "cmake --version && make --version && echo '#include <boost/date_time/date.hpp>' | c++ -E -xc++ - >/dev/null"
    )

    def workdir(self, exercise: str) -> str:
        # CMakeLists.txt finds the sources by its folder's name.
        return f"/workspace/{exercise}"


class _JavaScript(Language):
    name, suffix, test = "javascript", ".js", "npm run test"
    tools, probe = "Node.js and npm", "node --version && npm --version"
    switched_off = rb"\bxtest\(", b"test("

    def prepare(self, files: Files, scratch: Path) -> Prepare:
        try:
            package = json.loads(files.hidden["package.json"].data)
            # Without the exercise's name, all exercises share one installation.
            wanted = {key: package.get(key, {}) for key in ("dependencies", "devDependencies")}
        except (KeyError, ValueError, AttributeError):
            raise BadInput("package.json is missing, or is not a JSON object. Restore it.") from None
        only_packages = Tree.from_files({"package.json": json.dumps(wanted)}, scratch)
        return Prepare(command="npm install --no-package-lock --no-audit --no-fund", files=only_packages)


class _Rust(Language):
    name, suffix = "rust", ".rs"
    test = "cargo test --offline -- --include-ignored 2>&1"
    tools, probe = "Cargo, rustc and a C linker", "cargo --version && rustc --version && cc --version"

    def prepare(self, files: Files, scratch: Path) -> Prepare | None:
        manifests = [side["Cargo.toml"] for side in (files.stubs, files.example) if "Cargo.toml" in side]
        crates: dict[str, Blob] = {}
        for number, manifest in enumerate(filter(_has_crates, manifests)):
            crates |= {f"{number}/Cargo.toml": manifest, f"{number}/src/lib.rs": Blob(b"")}
        command = 'for crate in */; do (cd "$crate" && cargo fetch && rm Cargo.lock) || exit; done'
        return Prepare(command=command, files=Tree.from_files(crates, scratch)) if crates else None


class _Java(Language):
    name, suffix = "java", ".java"
    # Java finds the home in the user database, and not in the variable.
    _gradle = 'sh ./gradlew --gradle-user-home "$HOME/.gradle" --no-daemon'
    test = f"{_gradle} --offline test"
    tools, probe = "a JDK", "java -version && javac -version"
    switched_off = rb"@Disabled\([^)]*\)\s*\n", b""

    def prepare(self, files: Files, scratch: Path) -> Prepare:
        build = {path: blob for path, blob in files.hidden.items() if not path.startswith("src/")}
        # Gradle fetches the test libraries only when there is a test to run.
        test = {"src/test/java/EmptyTest.java": "class EmptyTest { @org.junit.jupiter.api.Test void runs() {} }\n"}
        command = f"{self._gradle} test && rm -rf build .gradle"
        return Prepare(command=command, files=Tree.from_files({**build, **test}, scratch))


def _has_crates(manifest: Blob) -> bool:
    try:
        tables = tomllib.loads(manifest.data.decode("utf-8-sig"))
    except ValueError as error:
        raise BadInput(f"a Cargo manifest is not valid TOML in UTF-8: {error}.") from None
    return bool(tables.get("dependencies") or tables.get("dev-dependencies"))


LANGUAGES = (_Python(), _Go(), _Cpp(), _JavaScript(), _Rust(), _Java())
