"""Line diffs, and patches that git applies."""

import base64
import hashlib
import io
import os
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, compress, count
from operator import ne
from typing import NamedTuple

from proctor.core.trees import Blob, Change
from proctor.core.values import Value

_MAX_COMPARISONS = 400_000_000
MAX_DIFFED_BYTES = 1 << 20
"""The largest file that gets a line diff, which takes over twenty times the file's size in memory."""
_MAX_PATCHED_BYTES = 64 << 20
_MAX_COUNTED_BYTES = 8 << 20
_SNIFFED_BYTES = 8000
_LITERAL_ROW_BYTES = 52
_GIT_MODES = {"file": "100644", "executable": "100755", "link": "120000"}


class ChangedBlock(NamedTuple):
    """Lines `start:end` of the old text became `new_start:new_end` of the new."""

    start: int
    end: int
    new_start: int
    new_end: int


class DiffSize(Value):
    """The size of a diff, as `git diff --numstat` counts it: a binary file has no lines."""

    files: int
    added: int | None
    """The lines added. This and `removed` are None if a file is too large to count."""
    removed: int | None


def diff_size(changes: Sequence[Change]) -> DiffSize:
    counts = list(map(_lines_added_and_removed, changes))
    known = [pair for pair in counts if pair]
    if len(known) < len(counts):
        return DiffSize(files=len(changes), added=None, removed=None)
    return DiffSize(files=len(changes), added=sum(a for a, _ in known), removed=sum(r for _, r in known))


def _lines_added_and_removed(change: Change) -> tuple[int, int] | None:
    from rapidfuzz.distance import LCSseq

    blobs = [blob or Blob(b"") for blob in (change.before, change.after)]
    if any(b"\0" in next(iter(blob.chunks()), b"")[:_SNIFFED_BYTES] for blob in blobs):
        return 0, 0
    if not (change.before and change.after):
        removed, added = map(_line_count, blobs)
        return added, removed
    if max(blob.size for blob in blobs) > _MAX_COUNTED_BYTES:
        return None
    old, new = (list(map(hash, io.BytesIO(blob.data))) for blob in blobs)
    shared = set(old) & set(new)
    left, right = ([line for line in side if line in shared] for side in (old, new))
    head = _shared_start(left, right)
    tail = _shared_start(left[head:][::-1], right[head:][::-1])
    left, right = left[head : len(left) - tail], right[head : len(right) - tail]
    if len(left) * len(right) > _MAX_COMPARISONS * 10:
        return None
    kept = head + tail + LCSseq.similarity(left, right)
    return len(new) - kept, len(old) - kept


def _line_count(blob: Blob) -> int:
    lines, last = 0, b"\n"
    for chunk in blob.chunks():
        lines, last = lines + chunk.count(b"\n"), chunk[-1:] or last
    return lines + (last != b"\n")


def split_lines(text: str) -> list[str]:
    """Split text into lines that keep their ends. Unlike in `str.splitlines`, only LF ends a line."""
    if len(lines := text.splitlines(keepends=True)) == text.count("\n") + (not text.endswith("\n")):
        # Nothing else has ended a line, and this way is several times as fast.
        return lines
    *lines, last = text.split("\n")
    return [line + "\n" for line in lines] + ([last] if last else [])


def changed_blocks(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[ChangedBlock]:
    """Return the blocks of a shortest diff.

    If that would take too long, return one block from the first difference to the last.
    """
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    numbers: dict[Hashable, int] = {}
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    left, right = ([numbers.setdefault(line, len(numbers)) for line in side] for side in middles)
    if len(left) * len(right) > _MAX_COMPARISONS or set(left).isdisjoint(right):
        return [ChangedBlock(head, head + len(left), head, head + len(right))] if left or right else []
    from rapidfuzz.distance import Indel

    blocks: list[ChangedBlock] = []
    for op in Indel.opcodes(left, right):
        if op.tag == "equal":
            continue
        block = ChangedBlock(head + op.src_start, head + op.src_end, head + op.dest_start, head + op.dest_end)
        if blocks and (blocks[-1].end, blocks[-1].new_end) == (block.start, block.new_start):
            last = blocks.pop()
            block = ChangedBlock(last.start, block.end, last.new_start, block.new_end)
        blocks.append(block)
    return blocks


def unified(old_text: str, new_text: str, context: int = 3) -> str:
    """Return the hunks of a unified diff, without file headers."""
    old, new = split_lines(old_text), split_lines(new_text)
    rows: list[str] = []
    for hunk in _group(changed_blocks(old, new), context):
        lead, trail = min(context, hunk[0].start), min(context, len(old) - hunk[-1].end)
        position, end = hunk[0].start - lead, hunk[-1].end + trail
        rows.append(f"@@ -{_span(position, end)} +{_span(hunk[0].new_start - lead, hunk[-1].new_end + trail)} @@\n")
        for block in hunk:
            rows += (" " + line for line in old[position : block.start])
            rows += ("-" + line for line in old[block.start : block.end])
            rows += ("+" + line for line in new[block.new_start : block.new_end])
            position = block.end
        rows += (" " + line for line in old[position:end])
    return "".join(row if row.endswith("\n") else row + "\n\\ No newline at end of file\n" for row in rows)


def fits_patch(change: Change) -> bool:
    """Say whether a change is small enough for a stored patch, where a large file would be slow to encode."""
    return change.after is None or change.after.size <= _MAX_PATCHED_BYTES


def git_patch(changes: Iterable[Change], *, utf8: bool = False) -> bytes:
    return b"".join(patch_chunks(changes, utf8=utf8))


def patch_chunks(changes: Iterable[Change], *, utf8: bool = False) -> Iterator[bytes]:
    """Yield a patch for `git apply`, piece by piece. A large file is given whole, as a binary one is.

    With `utf8`, so is a file in another encoding, which lets the patch be stored as text.
    """
    for change in changes:
        before, after = change.before, change.after
        changes_type = before and after and (before.kind == "link") != (after.kind == "link")
        for old, new in [(before, None), (None, after)] if changes_type else [(before, after)]:
            # Latin-1 maps each byte to one character and back, so any encoding survives.
            yield from (text.encode("latin-1") for text in _section(change.path, old, new, utf8))


def _shared_start(left: Sequence[Hashable], right: Sequence[Hashable]) -> int:
    differing = compress(count(), map(ne, left, right))
    return next(differing, min(len(left), len(right)))


def _group(blocks: list[ChangedBlock], context: int) -> Iterator[list[ChangedBlock]]:
    hunk: list[ChangedBlock] = []
    for block in blocks:
        if hunk and block.start - hunk[-1].end > 2 * context:
            yield hunk
            hunk = []
        hunk.append(block)
    if hunk:
        yield hunk


def _span(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


def _section(path: str, before: Blob | None, after: Blob | None, utf8: bool) -> Iterator[str]:
    old_name, new_name = _quote(f"a/{path}"), _quote(f"b/{path}")
    old_mode, new_mode = (_GIT_MODES[blob.kind] if blob else None for blob in (before, after))
    header = f"diff --git {old_name} {new_name}\n"
    if not before or not after:
        header += f"new file mode {new_mode}\n" if after else f"deleted file mode {old_mode}\n"
    elif old_mode != new_mode:
        header += f"old mode {old_mode}\nnew mode {new_mode}\n"
    yield header
    old, new = (blob.with_kind("file") if blob else Blob(b"") for blob in (before, after))
    if old == new:
        return
    if max(old.size, new.size) > MAX_DIFFED_BYTES or _is_binary(old.data, utf8) or _is_binary(new.data, utf8):
        yield f"index {_object_id(before)}..{_object_id(after)}\nGIT binary patch\nliteral {new.size}\n"
        yield from _literal_rows(new)
        yield "\n"
    else:
        yield f"--- {old_name if before else '/dev/null'}\n+++ {new_name if after else '/dev/null'}\n"
        yield unified(old.data.decode("latin-1"), new.data.decode("latin-1"))


def _is_binary(data: bytes, utf8: bool) -> bool:
    return b"\0" in data or (utf8 and data.decode(errors="ignore").encode() != data)


def _quote(name: str) -> str:
    raw = os.fsencode(name)
    escaped = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in raw)
    return name if escaped == name and " " not in name else f'"{escaped}"'


def _object_id(blob: Blob | None) -> str:
    if blob is None:
        return "0" * 40
    digest = hashlib.sha1(b"blob %d\0" % blob.size, usedforsecurity=False)
    for chunk in blob.chunks():
        digest.update(chunk)
    return digest.hexdigest()


def _literal_rows(blob: Blob) -> Iterator[str]:
    """Yield a file's content as git writes it in a binary patch: compressed, in rows of base 85."""
    compressor, packed = zlib.compressobj(level=1), b""
    for chunk in chain(blob.chunks(), [None]):
        packed += compressor.flush() if chunk is None else compressor.compress(chunk)
        ready = len(packed) if chunk is None else len(packed) - len(packed) % _LITERAL_ROW_BYTES
        yield "".join(_row(packed[start : start + _LITERAL_ROW_BYTES]) for start in range(0, ready, _LITERAL_ROW_BYTES))
        packed = packed[ready:]


def _row(piece: bytes) -> str:
    length = chr(ord("A") + len(piece) - 1 if len(piece) <= 26 else ord("a") + len(piece) - 27)
    return f"{length}{base64.b85encode(piece, pad=True).decode()}\n"
