"""Go modules."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache

from proctor.generate.history.projects.base import REPORT, Install, Project, Toolchain, host_toolchain

# Compiling once fills the build cache, which every trial then starts with.
_WARM_CACHE = "{ go test -vet=off -run '^$' ./... || true; }"


class Go(Project):
    name = "Go"
    suffixes = (".go",)
    dependency_files = re.compile(r"go\.(mod|sum|work)")

    def installs(self, dates: Sequence[datetime]) -> Iterator[Install]:
        if "go.mod" in self.files:
            yield Install(_WARM_CACHE if "vendor/modules.txt" in self.files else f"go mod download && {_WARM_CACHE}")

    def test_commands(self) -> Iterator[str]:
        if "go.mod" in self.files:
            yield f"go test -json -vet=off -count=1 ./... > {REPORT}"

    @classmethod
    @cache
    def toolchain(cls) -> Toolchain:
        found = host_toolchain("go", "go", "env", "GOROOT")
        # Go asks git for a stamp, and gives up on a repository whose objects lie elsewhere.
        return Toolchain(found.path, found.mounts, {"GOFLAGS": "-buildvcs=false"})
