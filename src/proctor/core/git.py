"""Running git on this machine, and reading a commit's files from a repository that stays unchanged."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from proctor.core.errors import BadInput
from proctor.core.threads import output_of

_ABOUT_ACCESS = (
    *("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_TERMINAL_PROMPT"),
    *("GIT_CONFIG", "GIT_PROXY", "GIT_HTTP", "GIT_EXEC_PATH"),
)
_SETTINGS = ("gc.auto=0", "maintenance.auto=false", "core.hooksPath=/dev/null", "log.showSignature=false")
_URL = re.compile(r"[A-Za-z+]+://.+|[\w.-]+@[\w.-]+:.+")
_LOGIN = re.compile(r"([A-Za-z+]+://)([^/]*)@(.*)", re.DOTALL)
_LOGIN_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$PROCTOR_GIT_USER" "$PROCTOR_GIT_PASSWORD"; }; f"""
_ALONE = {"GIT_ALLOW_PROTOCOL": ""}
_CHUNK_BYTES = 1 << 20
LINK, SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"


class GitFailed(BadInput):
    """Git is missing, or ended with an error. The message is git's own."""


class Entry(NamedTuple):
    """A file, link or submodule of a commit."""

    mode: str
    id: str


@dataclass(frozen=True)
class Remote:
    """A remote repository. Its login is kept apart from its URL, so that no file or command line holds it."""

    url: str
    login: str = field(default="", repr=False)
    """`USER:PASSWORD`, or a token, as it is written in a URL."""

    @classmethod
    def named(cls, url: str) -> "Remote":
        if not (match := _LOGIN.fullmatch(url)):
            return cls(url)
        scheme, login, rest = match.groups()
        if "ssh" in scheme.lower():
            # The user's name is no secret here, and ssh takes no password from a URL.
            return cls(f"{scheme}{login.partition(':')[0]}@{rest}")
        return cls(scheme + rest, login)

    def git(self, repository: Path, *arguments: str) -> bytes:
        """Run a git command that may use the network. Only this remote's server is given the login."""
        user, has_password, password = self.login.partition(":")
        helper = f"credential.{'/'.join(self.url.split('/')[:3])}.helper="
        # The empty value turns off the user's own helpers, which would store the password.
        helpers = ["-c", helper] if has_password else []
        helpers += ["-c", helper + _LOGIN_HELPER] if self.login else []
        variables = {"PROCTOR_GIT_USER": unquote(user), "PROCTOR_GIT_PASSWORD": unquote(password)}
        return _finish(_start(repository, (*helpers, *arguments), subprocess.DEVNULL, variables))


def is_url(source: str) -> bool:
    return bool(_URL.fullmatch(source.strip())) and not os.path.exists(source)


def shown(text: str) -> str:
    """Return text without the logins in its URLs, so that it can be printed or stored."""
    return re.sub(r"://[^/\s]+@", "://", text)


def git(repository: Path, *arguments: str) -> bytes:
    """Run git in a repository or its working tree, and return its output.

    Only `fetch` and `ls-remote` may reach other repositories.
    """
    variables = {} if arguments[0] in ("fetch", "ls-remote") else _ALONE
    return _finish(_start(repository, arguments, subprocess.DEVNULL, variables))


def git_words(repository: Path, *arguments: str) -> list[str]:
    return os.fsdecode(git(repository, *arguments)).split()


def entries_of(repository: Path, revision: str) -> dict[str, Entry]:
    """Return a commit's files by their paths."""
    lines = os.fsdecode(git(repository, "ls-tree", "-r", "-z", "--full-tree", "--", revision)).split("\0")[:-1]
    fields = ((head.split(), path) for head, _, path in (line.partition("\t") for line in lines))
    return {path: Entry(mode, name) for (mode, _, name), path in fields}


def check_out(repository: Path, revision: str, folder: Path, shared: Path) -> None:
    """Write a commit's files, as git stores them, into a new folder. A submodule is an empty folder.

    They are hard links to files in `shared`, so many commits take little more space than one.
    """
    entries = entries_of(repository, revision)
    if odd := next((path for path in entries if {"..", ".git", "/"} & {*PurePosixPath(path.lower()).parts}), None):
        raise GitFailed(f"it holds the path {odd!r}, which no checkout may have")
    places = {entry: shared / f"{entry.id}-{entry.mode}" for entry in entries.values() if entry.mode != SUBMODULE}
    shared.mkdir(parents=True, exist_ok=True)
    _write_blobs(repository, {entry: place for entry, place in places.items() if not place.exists()})
    folder.mkdir(parents=True)
    # All folders come first, so that nothing is ever written through a link.
    for inner in {path if entry.mode == SUBMODULE else os.path.dirname(path) for path, entry in entries.items()}:
        (folder / inner).mkdir(parents=True, exist_ok=True)
    for path, entry in entries.items():
        if entry.mode == LINK:
            (folder / path).symlink_to(os.fsdecode(places[entry].read_bytes()))
        elif entry.mode != SUBMODULE:
            os.link(places[entry], folder / path)


def _write_blobs(repository: Path, places: Mapping[Entry, Path]) -> None:
    with tempfile.TemporaryFile() as names:
        names.write("".join(f"{entry.id}\n" for entry in places).encode())
        names.seek(0)
        with _start(repository, ("cat-file", "--batch"), names.fileno(), _ALONE) as process:
            assert process.stdout
            for entry, place in places.items():
                if len(header := process.stdout.readline().split()) != 3:
                    raise GitFailed(f"the object {entry.id} is missing")
                with place.open("wb") as file:
                    for left in range(int(header[2]), 0, -_CHUNK_BYTES):
                        file.write(process.stdout.read(min(left, _CHUNK_BYTES)))
                if process.stdout.read(1) != b"\n":
                    raise GitFailed(f"the object {entry.id} is damaged")
                place.chmod(0o755 if entry.mode == _EXECUTABLE else 0o644)


def _finish(process: "subprocess.Popen[bytes]") -> bytes:
    output, said = output_of(process)
    if process.returncode:
        raise GitFailed(shown(" ".join(said.decode(errors="replace").split())))
    return output


def _start(repository: Path, arguments: tuple[str, ...], stdin: int, own: dict[str, str]) -> "subprocess.Popen[bytes]":
    # A variable such as GIT_INDEX_FILE is set when Proctor is started from a git hook.
    variables = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(_ABOUT_ACCESS)}
    # A partial clone would download what it lacks, by a command that its own settings may name.
    variables |= {"GIT_NO_LAZY_FETCH": "1", "GIT_LITERAL_PATHSPECS": "1", "LC_ALL": "C"} | own
    # A working tree's own files must not pass for a repository's settings.
    is_bare = (
        (repository / "HEAD").is_file() and (repository / "objects").is_dir() and not (repository / ".git").exists()
    )
    place = ["--git-dir" if is_bare else "-C", str(repository)]
    line = ["git", *place, *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]
    try:
        pipe = subprocess.PIPE
        return subprocess.Popen(line, env=variables, stdin=stdin, stdout=pipe, stderr=pipe, umask=0o022)
    except FileNotFoundError:
        raise GitFailed("git is not installed") from None
