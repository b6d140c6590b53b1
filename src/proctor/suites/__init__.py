"""The suite formats, one reader each."""

import secrets
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.plugins import Registry
from proctor.suites import archives
from proctor.suites.base import Reader, only_folder

# In the order in which they are asked to recognise a suite.
READERS: Registry[type[Reader]] = Registry(
    "format",
    "readers",
    {
        "editbench": "proctor.suites.editbench:EditbenchReader",
        "harbor": "proctor.suites.harbor:HarborReader",
        "naturebench": "proctor.suites.naturebench:NatureBenchReader",
        "polyglot": "proctor.suites.polyglot:PolyglotReader",
        "skills": "proctor.suites.skills:SkillsReader",
        "swe-bench": "proctor.suites.swe_bench:SweBenchReader",
        "smoke": "proctor.suites.smoke:SmokeReader",
        "native": "proctor.suites.native:NativeReader",
    },
)
STARTER = Path(__file__).parent.parent / "starter"
"""The suite that ships with Proctor. A path that ends in `starter` and does not exist stands for it."""


def open_suite(path: Path, scratch: Path, format: str | None = None) -> Reader:
    """Return the reader for a folder, archive or manifest. A small archive is unpacked under `scratch`."""
    if not path.exists() and path.name == STARTER.name:
        path = STARTER
    if not path.exists():
        raise BadInput(f"{path}: no such suite. Name a folder of tasks, or a .tar.gz or .zip of one.")
    packed = archives.is_archive(path)
    root = top = archives.unpack(path, scratch) if packed else path
    names = [format] if format else READERS
    try:
        while True:
            kind = next((kind for kind in map(READERS.load, names) if kind.recognises(root)), None)
            if kind or not (inner := only_folder(root)):
                break
            root = inner
        if not (kind or format) and _has_row_files(root):
            kind = READERS.load("swe-bench")
    except OSError as error:
        raise BadInput(f"{error.filename}: cannot be read ({error.strerror}).") from None
    # Proctor's own reader says best what a folder lacks.
    kind, root = (kind, root) if kind else (READERS.load(format or "native"), top)
    reader = kind(root, archives.stem(path), shown_as={str(top): str(path)} if packed else {})
    reader.scratch = scratch / f"reader-{secrets.token_hex(4)}"
    return reader


def _has_row_files(folder: Path) -> bool:
    """Say whether a folder holds files of SWE-bench rows. A suite of any format may, so this is asked last."""
    from proctor.suites.swe_bench.files import row_files

    return bool(row_files(folder))
