"""What every part works with: a scratch folder, the model, and programs timed in an empty home."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

PROGRAMS = Path(__file__).parent / "programs"
_QUIET = {
    "HARBOR_TELEMETRY": "off",
    "DO_NOT_TRACK": "1",
    "LITELLM_TELEMETRY": "False",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


class Unsound(Exception):
    """A harness broke or did other work than was asked, so its time would mean nothing."""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def median_cost(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


@dataclass(frozen=True)
class Bench:
    folder: Path
    port: int
    chosen: frozenset[str]
    quick: bool
    image: str
    suite: Path | None = None

    def url(self, script: str, pace: str = "0") -> str:
        return f"http://127.0.0.1:{self.port}/{script}/{pace}/v1"

    def ask_model(self, route: str) -> dict:
        return get(f"http://127.0.0.1:{self.port}/{route}")

    def new_place(self) -> Path:
        """A folder for one program's run, with its own home and temporary folder."""
        place = Path(tempfile.mkdtemp(dir=self.folder, prefix=""))
        (place / "tmp").mkdir()
        (place / "home/.docker/cli-plugins").mkdir(parents=True)
        if compose := shutil.which("docker-compose"):
            (place / "home/.docker/cli-plugins/docker-compose").symlink_to(compose)
        return place


def get(url: str) -> dict:
    with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
        return json.load(response)


def variables(place: Path, url: str = "") -> dict[str, str]:
    inherited = {name: os.environ[name] for name in ("PATH", "DOCKER_HOST") if name in os.environ}
    own = {"HOME": place / "home", "TMPDIR": place / "tmp", "LANG": "C.UTF-8", "PYTHONPATH": PROGRAMS}
    model = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "loopback-only"}
    return inherited | _QUIET | model | {name: str(value) for name, value in own.items()}


def timed(command: Sequence[object], place: Path, url: str = "") -> Cost:
    """Runs a program to its end. Its output is left in the file `output` of its place."""
    line = [sys.executable, "-I", "-S", PROGRAMS / "stopwatch.py", place / "cost", *map(str, command)]
    with (place / "output").open("w") as output:
        ended = subprocess.run(
            line, cwd=place, env=variables(place, url), stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    if ended.returncode:
        raise Unsound(f"{command[0]} exited with {ended.returncode}:\n{output_tail(place)}")
    return Cost(*map(float, (place / "cost").read_text().split()))


def output_tail(place: Path) -> str:
    return (place / "output").read_text(errors="replace")[-3000:]


@contextmanager
def serving(command: Sequence[object], **options) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()
