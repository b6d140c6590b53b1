"""Installing and finding the pinned Prettier, and running one long-lived process of it for a whole run."""

import asyncio
import json
import os
import shutil
import subprocess
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from proctor.core.errors import BadInput, Fault
from proctor.core.resources import Resources, cache_folder

VERSION = "3.8.1"
MISSING = (
    f"Prettier {VERSION} was not found, so files were compared as lines, which fails some answers that "
    "Prettier accepts. Run `proctor install prettier`, then `proctor regrade`."
)
FORMATTED = "formatted"
"""The topic of the note that `auto_format` rewrote a file before a step."""
MAX_CHARACTERS = 2 << 20
_SECONDS_PER_FILE = 120
_REMEMBERED = 128
_REWRITTEN = b" \t\r\n\f\v(){},;|&\\'\"0.+" + bytes(range(128, 256))
_WORKER = Path(__file__).with_name("prettier_worker.cjs")
_PARSERS = {
    **dict.fromkeys((".js", ".jsx"), ("flow", "babel", "babel-ts")),
    **dict.fromkeys((".ts", ".tsx"), ("typescript",)),
    **dict.fromkeys((".json", ".jsonc"), ("json",)),
    **dict.fromkeys((".yml", ".yaml"), ("yaml",)),
    **{f".{name}": (name,) for name in ("mdx", "css", "scss", "html")},
    ".md": ("markdown",),
}


def _home() -> Path:
    return cache_folder() / f"prettier-{VERSION}"


def install() -> Path:
    if not (npm := shutil.which("npm")):
        raise BadInput("Prettier needs Node.js and npm, and npm is not on PATH. Install Node.js first.")
    _home().mkdir(parents=True, exist_ok=True)
    line = [npm, "install", "--prefix", str(_home()), "--no-audit", "--no-fund", "--ignore-scripts"]
    result = subprocess.run([*line, f"prettier@{VERSION}"], capture_output=True, text=True, check=False)
    if result.returncode:
        raise BadInput(f"npm could not install Prettier {VERSION}:\n{result.stderr.strip()}")
    return _home()


def find() -> Path | None:
    """Return the folder of the pinned Prettier, from Proctor's cache or from PATH, or None if it is not installed."""
    search_path = os.environ.get("PATH", os.defpath)
    cached = _home() / "node_modules" / "prettier"
    return _find(cached if cached.exists() else None, search_path)


@cache
def _find(cached: Path | None, search_path: str) -> Path | None:
    on_path = shutil.which("prettier", path=search_path)
    for package in (cached, on_path and Path(on_path).resolve().parent.parent):
        with suppress(OSError, ValueError, KeyError):
            if package and json.loads((package / "package.json").read_bytes())["version"] == VERSION:
                return package if shutil.which("node", path=search_path) else None
    return None


def parsers_for(path: str) -> tuple[str, ...]:
    return _PARSERS.get(PurePosixPath(path).suffix.lower(), ())


def surely_differ(path: str, one: bytes, other: bytes) -> bool:
    """Say whether two scripts differ in characters that formatting never changes. It does not run Prettier."""
    if not {"flow", "typescript"}.intersection(parsers_for(path)):
        return False
    return one.lower().translate(None, _REWRITTEN) != other.lower().translate(None, _REWRITTEN)


async def shared(resources: Resources) -> "Formatter":
    return await resources.get(Formatter, Formatter.open)


async def parse(resources: Resources, path: str, text: str) -> dict[str, str] | None:
    """Parse a script with the run's shared Prettier process. Return None if Prettier is not installed."""
    return await (await shared(resources)).parse(path, text) if find() else None


class Formatter:
    """A Prettier process that formats and parses text. It loads no settings or plug-ins, and runs no agent's code."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._known: OrderedDict[tuple[tuple[str, ...], str], str | None] = OrderedDict()

    @classmethod
    @asynccontextmanager
    async def open(cls) -> AsyncIterator["Formatter"]:
        formatter = cls()
        try:
            yield formatter
        finally:
            await formatter._end()

    async def format(self, path: str, text: str) -> str | None:
        """Return a file's formatted text, or None if it has no parser, does not parse, or is too long."""
        key = parsers_for(path), text
        if not key[0] or len(text) > MAX_CHARACTERS:
            return None
        async with self._turn:
            if key not in self._known:
                self._known[key] = await self._ask({"parsers": key[0], "text": text})
            self._known.move_to_end(key)
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
            return self._known[key]

    async def parse(self, path: str, text: str) -> dict[str, str]:
        """Parse a text, and return either `code`, which is the text without comments, or the parser's `error`."""
        # Any parser's yes will do, and Flow's is by far the slowest.
        parsers = sorted(parsers_for(path), key=lambda name: name == "flow")
        async with self._turn:
            return dict(await self._ask({"parse": True, "parsers": parsers, "text": text}))

    async def _ask(self, request: dict[str, object]) -> Any:
        process = self._process = self._process or await asyncio.create_subprocess_exec(
            shutil.which("node") or "node",
            _WORKER,
            str(find()),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            limit=32 * MAX_CHARACTERS,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        try:
            async with asyncio.timeout(_SECONDS_PER_FILE):
                process.stdin.write(json.dumps(request).encode() + b"\n")
                await process.stdin.drain()
                return json.loads(await process.stdout.readline())
        except BaseException as error:
            # Its next line might answer this request, so it cannot be asked again.
            await self._end()
            if isinstance(error, OSError | ValueError):
                raise Fault("Prettier gave no answer. Check that `node` works.") from error
            raise

    async def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
