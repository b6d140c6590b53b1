"""Finding lines that a model quoted loosely, and fitting its new lines to what is really there."""

from collections.abc import Sequence

from proctor.agents.tools.lines import Splice, excerpt, indent_of, shortened
from proctor.core.diffs import changed_blocks

_ASCII = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
)
_NEAR = 0.8
_WORTH_SHOWING = 0.5
# Past either limit a search would take many seconds, so only exact text matches.
_MAX_LINE_PAIRS = 4_000_000
_MAX_CHARACTER_PAIRS = 50_000_000_000


def folded(line: str) -> str:
    return " ".join(line.translate(_ASCII).split())


class Windows:
    """Every run of as many lines as `wanted`, scored by its mean similarity to them."""

    def __init__(self, lines: Sequence[str], wanted: Sequence[str]) -> None:
        self._lines, self._wanted = lines, wanted
        have, want = list(map(folded, lines)), list(map(folded, wanted))
        count = len(have) - len(want) + 1 if want else 0
        if count * len(want) > _MAX_LINE_PAIRS or sum(map(len, have)) * sum(map(len, want)) > _MAX_CHARACTER_PAIRS:
            count = 0
        self._scores = [_mean(have[start : start + len(want)], want) for start in range(count)]

    def reaching(self, threshold: float) -> list[int]:
        return [start for start, score in enumerate(self._scores) if score >= threshold]

    def matching(self, threshold: float) -> list[int]:
        """Return the starts of the windows that match, preferring those that also have the same nesting."""
        want = _with_depth(self._wanted)
        scores = {
            start: _mean(_with_depth(self._lines[start : start + len(want)]), want)
            for start in self.reaching(min(threshold, _NEAR))
        }
        nested_alike = [start for start, score in scores.items() if score >= threshold]
        return nested_alike or (self.reaching(threshold) if max(scores.values(), default=0) >= _NEAR else [])

    def nearest(self) -> str | None:
        """Describe the closest window for the model, or return None if even that is far off."""
        best = max(self._scores, default=0)
        if best < _WORTH_SHOWING:
            return None
        start = self._scores.index(best)
        words = f"The nearest text is at line {start + 1} ({int(best * 100)}% alike):\n"
        words += excerpt(self._lines, start, start + len(self._wanted))
        for index, quoted in enumerate(self._wanted, start):
            if quoted != (real := self._lines[index]):
                from rapidfuzz.distance import Prefix

                skip = max(Prefix.similarity(quoted, real) - 200, 0)
                pair = f"  yours: {shortened(quoted[skip:])}\n  file:  {shortened(real[skip:])}"
                return f"{words}\nThe first difference is in line {index + 1}:\n{pair}"
        return words


def fitted(lines: Sequence[str], start: int, old: Sequence[str], new: Sequence[str]) -> list[Splice]:
    """Return the splices that turn `old` into `new` at the place where `old` was found.

    Lines that are only quoted keep the file's own text, so a loose match never changes them.
    """
    only_indents = [line.strip() for line in old] == [line.strip() for line in new]
    placed = new if only_indents else _reindented(old, lines[start : start + len(old)], new)
    return [
        Splice(start + block.start, start + block.end, tuple(placed[block.new_start : block.new_end]))
        for block in changed_blocks(old, new)
    ]


def _reindented(quoted: Sequence[str], found: Sequence[str], new: Sequence[str]) -> Sequence[str]:
    """Return `new`, re-indented by the rule that turns `quoted` into `found`, if one rule fits every line."""
    pairs = [(indent_of(q), indent_of(f)) for q, f in zip(quoted, found, strict=True) if q.strip() and f.strip()]
    if all(given == real for given, real in pairs):
        return new
    given_unit, real_unit = ("\t" if any("\t" in pair[side] for pair in pairs) else " " for side in (0, 1))
    if any(given for given, _ in pairs) and any(real for _, real in pairs) and given_unit != real_unit:
        ratios = {len(real) / len(given) if given else None for given, real in pairs if given or real}
        ratio = ratios.pop()
        if ratios or not ratio:
            return new
        return [_indented(line, real_unit * round(len(indent_of(line)) * ratio)) for line in new]
    shift, *others = {len(real) - len(given) for given, real in pairs}
    if others:
        return new
    return [
        _indented(line, real_unit * shift + indent_of(line) if shift > 0 else indent_of(line)[-shift:]) for line in new
    ]


def _indented(line: str, indent: str) -> str:
    return indent + line.lstrip(" \t") if line.strip() else line


def _mean(have: Sequence[str], want: Sequence[str]) -> float:
    # It is slow to import, and an edit that quotes the file exactly does without it.
    from rapidfuzz.distance import Levenshtein

    return sum(map(Levenshtein.normalized_similarity, have, want)) / len(want)


def _with_depth(lines: Sequence[str]) -> list[str]:
    widths = sorted({len(indent_of(line)) for line in lines if line.strip()})
    return [f"{widths.index(len(indent_of(line))) if line.strip() else 0}|{folded(line)}" for line in lines]
