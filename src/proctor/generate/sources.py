"""Finding the files that a project's authors wrote."""

import codecs
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from proctor.core.trees import DEFAULT_RUNS_FOLDER
from proctor.generate.text import SourceText
from proctor.sandboxes.ignore import Ignore

MAX_BYTES = 1 << 20
_MAX_LINE = 1000
_VENDORED = re.compile(
    r"\..*|_?vendor(ed)?|third[_-]?party|node_modules|bower_components|(site|dist)-packages|dist|build|target"
    rf"|_*generated_*|{DEFAULT_RUNS_FOLDER}"
)
_GENERATED_NAME = re.compile(r"(\.min|\.bundle|\.d|\.pb|_pb2(_grpc)?|[._]generated|[._]gen)\.\w+$")
_GENERATED_MARK = re.compile(
    rb"(?i)@generated|do not edit|(auto-?|automatically |code |file )generated|generated (by|from)"
)
_TEST = re.compile(
    r"(^|/)(\w+_test|_*(tests?|testdata|specs?|mocks|fixtures?)_*)/|(^|/)(test_|conftest\.)|[._](tests?|spec|fixture)\."
)


@dataclass(frozen=True, eq=False)
class SourceFile:
    path: str
    text: SourceText
    bom: bool
    crlf: bool
    flaw: str | None
    """Why no task may include the file, or None. Its words still count as uses of a name."""

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.path).suffix

    @property
    def is_test(self) -> bool:
        return bool(_TEST.search(self.path))

    def saved(self, data: bytes) -> bytes:
        """Return a version of the text with the file's own line ends and byte-order mark."""
        return (codecs.BOM_UTF8 if self.bom else b"") + (data.replace(b"\n", b"\r\n") if self.crlf else data)


def read_sources(root: Path, suffixes: Collection[str], skipped: Counter[str]) -> list[SourceFile]:
    """Return the source files under a folder, sorted by path. `skipped` counts the unusable ones by reason."""
    prefix, rules = _rules_above(root)
    files = []
    for path in _walk(root, prefix, rules):
        if path.suffix not in suffixes:
            continue
        try:
            if path.is_symlink() or not path.is_file():
                skipped["linked"] += 1
            elif path.stat().st_size > MAX_BYTES:
                skipped["oversized"] += 1
            else:
                files.append(_read(path, path.relative_to(root).as_posix()))
        except OSError:
            skipped["unreadable"] += 1
    skipped.update(file.flaw for file in files if file.flaw)
    return sorted(files, key=lambda file: file.path)


def _read(path: Path, name: str) -> SourceFile:
    raw = path.read_bytes()
    data = raw.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return SourceFile(name, SourceText(data), raw.startswith(codecs.BOM_UTF8), b"\r\n" in raw, _flaw(name, raw, data))


def _flaw(name: str, raw: bytes, data: bytes) -> str | None:
    if not name.isprintable() or "`" in name:
        return "oddly named"
    if b"\0" in data or data.decode(errors="ignore").encode() != data:
        return "not UTF-8"
    if b"\r" in data or raw.count(b"\r\n") not in (0, raw.count(b"\n")):
        return "with mixed line ends"
    if _GENERATED_NAME.search(name) or _GENERATED_MARK.search(data[:600]):
        return "generated"
    return "generated" if max(map(len, data.split(b"\n"))) > _MAX_LINE else None


def _rules_in(folder: Path, prefix: str) -> dict[str, bytes]:
    path = folder / ".gitignore"
    return {f"{prefix}.gitignore": path.read_bytes()} if os.path.isfile(path) and os.access(path, os.R_OK) else {}


def _rules_above(root: Path) -> tuple[str, dict[str, bytes]]:
    """Return the root's path within its repository, and the .gitignore files of the folders above it."""
    top = next((folder for folder in (root, *root.parents) if os.path.exists(folder / ".git")), root)
    prefix, rules = "", dict[str, bytes]()
    for part in root.relative_to(top).parts:
        rules |= _rules_in(top / prefix, prefix)
        prefix += f"{part}/"
    # Whoever names an ignored folder means to use it.
    return ("", {}) if Ignore(rules).covers(f"{prefix}file") else (prefix, rules)


def _walk(folder: Path, prefix: str, rules: dict[str, bytes], ignore: Ignore | None = None) -> Iterator[Path]:
    if (own := _rules_in(folder, prefix)) or not ignore:
        rules = rules | own
        ignore = Ignore(rules)
    for entry in list(os.scandir(folder)) if os.access(folder, os.R_OK | os.X_OK) else ():
        is_folder = entry.is_dir(follow_symlinks=False)
        if ignore.skips(prefix + entry.name, is_folder=is_folder):
            continue
        if not is_folder:
            yield Path(entry.path)
        elif not _VENDORED.fullmatch(entry.name) and not os.path.exists(f"{entry.path}/pyvenv.cfg"):
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", rules, ignore)
