"""Finding and reading files of rows: JSON, JSON Lines and Parquet, alone or laid out as on the Hugging Face Hub."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.extras import needs_extra
from proctor.core.text import some
from proctor.core.trees import is_clutter
from proctor.core.userfiles import read_text, unknown
from proctor.core.values import Json

_LABELS = ("instance_id", "repo", "created_at")
_SPLIT_FILE = re.compile(r"(?:(\w+)-\d{5}-of-\d{5}[\w-]*|(train|dev|validation|test))\.(?:parquet|jsonl|json)")
_SNIFFED_BYTES = 1 << 20
_BATCH_ROWS = 100
_SPACE = re.compile(r"\s*")


def holds_rows(file: Path) -> bool:
    if file.suffix.lower() not in (".json", ".jsonl", ".ndjson"):
        return file.suffix.lower() == ".parquet"
    with file.open("rb") as opened:
        # UTF-16 has a NUL beside each letter.
        return b'"instance_id"' in opened.read(_SNIFFED_BYTES).replace(b"\0", b"")


def row_files(folder: Path) -> list[Path]:
    """Return the files of rows in a data set's folder, whatever their names."""
    return [path for path in _entries(folder) if path.is_file() and not is_clutter(path.name) and holds_rows(path)]


def _entries(folder: Path) -> list[Path]:
    return sorted([*folder.glob("*"), *folder.glob("data/*")])


def splits(folder: Path) -> dict[str, list[Path]]:
    """Return the files of each split in a data set's folder."""
    found = defaultdict(list)
    for path in _entries(folder):
        if (named := _SPLIT_FILE.fullmatch(path.name)) and path.is_file():
            found[named[1] or named[2]].append(path)
    return found


def of_split(root: Path, split: str | None) -> list[Path]:
    """Return the files of a split. If none is named, it is the only split, or else `test`."""
    if not root.is_dir():
        if split:
            raise BadInput(f"{root}: is one file, which has no splits. Remove `split`, or name the data set's folder.")
        return [root]
    if not (found := splits(root)):
        return of_split(_only_row_file(root), split)
    name = split or (next(iter(found)) if len(found) == 1 else "test")
    if name not in found:
        raise BadInput(f"{root}: {unknown('split', name, found)} Name one with --set split=NAME.")
    if (parts := re.search(r"-of-(\d{5})", found[name][0].name)) and int(parts[1]) != len(found[name]):
        raise BadInput(f"{root}: the {name} split has {len(found[name])} of {int(parts[1])} files. Download it again.")
    return found[name]


def _only_row_file(folder: Path) -> Path:
    if not (found := row_files(folder)):
        raise BadInput(f"{folder}: holds no rows of SWE-bench. Name a .jsonl, .json or .parquet file of them.")
    if len(found) > 1:
        names = some([str(path.relative_to(folder)) for path in found])
        raise BadInput(f"{folder}: holds several files of rows ({names}). Name one; after a URL, write #FILE.")
    return found[0]


def rows(path: Path, is_wanted: Callable[[Json], bool] = lambda row: True) -> list[Json]:
    """Return a file's rows, each with an id. An unwanted row may have only its id, repository and date."""
    found = list(_parquet(path, is_wanted) if path.suffix.lower() == ".parquet" else _json(path))
    if not found:
        raise BadInput(f"{path}: has no rows.")
    return found


def _identified(row: object, where: str) -> Json:
    if not isinstance(row, dict) or not isinstance(row.get("instance_id"), str) or not row["instance_id"].strip():
        raise BadInput(f"{where} is not a row of SWE-bench, as it has no instance_id.")
    return row


def _json(path: Path) -> Iterator[Json]:
    """Yield the rows of a JSON Lines file, of a JSON list, or of a JSON object that is keyed by id."""
    text, decoder, position = read_text(path, any_size=True), json.JSONDecoder(), 0
    number = 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path}: is not valid JSON or JSON Lines: {error}.") from None
        if isinstance(value, dict) and value and all(isinstance(row, dict) for row in value.values()):
            value = [{"instance_id": name} | row for name, row in value.items()]
        for row in value if isinstance(value, list) else [value]:
            number += 1
            yield _identified(row, f"{path}: entry {number}")


def _parquet(path: Path, is_wanted: Callable[[Json], bool]) -> Iterator[Json]:
    try:
        import pyarrow  # type: ignore[import-untyped]
        from pyarrow import parquet
    except ImportError:
        raise BadInput(needs_extra(f"{path}: reading it", "parquet")) from None
    try:
        with parquet.ParquetFile(path) as file:
            columns = [name for name in _LABELS if name in file.schema_arrow.names]
            for group in range(file.num_row_groups):
                labels = file.read_row_group(group, columns=columns).to_pylist()
                wanted = [is_wanted(_identified(row, f"{path}: an entry")) for row in labels]
                # The lists of tests take gigabytes, so only those of wanted rows are decoded.
                batches = file.iter_batches(_BATCH_ROWS, [group]) if any(wanted) else ()
                for start, batch in zip(range(0, len(labels), _BATCH_ROWS), batches, strict=False):
                    for at in range(start, start + len(batch)):
                        labels[at] = batch.slice(at - start, 1).to_pylist()[0] if wanted[at] else labels[at]
                yield from labels
    except pyarrow.ArrowException as error:
        raise BadInput(f"{path}: is not valid Parquet ({error}). If it is a Git LFS pointer: git lfs pull") from None
