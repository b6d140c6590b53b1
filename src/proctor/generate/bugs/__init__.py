"""Making tasks in which the agent must undo one mechanical change to a file."""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from random import Random

from proctor.generate.bugs.difficulty import EASY, LEVELS, Features, Level
from proctor.generate.bugs.mutations import MUTATIONS, Mutation
from proctor.generate.bugs.prompts import prompt
from proctor.generate.bugs.sites import Site
from proctor.generate.drafts import Draft, in_turn, shuffled
from proctor.generate.languages import BY_SUFFIX
from proctor.generate.sources import SourceFile
from proctor.generate.syntax import Syntax
from proctor.generate.text import SourceText

SUFFIXES = tuple(BY_SUFFIX)
NEEDS = "Python, JavaScript, TypeScript, Go or Rust files of 10 to 800 lines that are not tests"
_LINES = range(10, 801)
_FILES_PER_TURN = 20
_TASKS_PER_PASS = 3
_TRIES = 6
_NEAR = 3


def drafts(files: list[SourceFile], seed: int, skipped: Counter[str]) -> Iterator[Draft]:
    usable = (file for file in files if not file.flaw and not file.is_test and len(file.text.lines) in _LINES)
    targets = [_Target(file, seed, skipped) for file in shuffled(usable, seed)]
    suited = {level: [target for target in targets if level.suits(target.file.text)] for level in LEVELS}
    # A file that suits no level still makes easy tasks, as their prompts give the lines.
    taken = {target for group in suited.values() for target in group}
    suited[EASY] += [target for target in targets if target not in taken]
    # Each round meets every mutation once, and neighbours get different levels.
    plan = [(m, LEVELS[(i + shift) % len(LEVELS)]) for shift in range(len(LEVELS)) for i, m in enumerate(MUTATIONS)]
    return in_turn(_stream(suited[level], mutation, level) for mutation, level in plan)


def _stream(targets: list["_Target"], mutation: Mutation, level: Level) -> Iterator[Draft | None]:
    """Yield the tasks of one mutation and level, or None to pass a turn.

    Each pass over the files allows a file a few more tasks, so that the tasks spread over the source.
    """
    misses = 0
    for passes in count(1):
        hopeful = []
        for target in targets:
            if target.tasks >= passes * _TASKS_PER_PASS:
                hopeful.append(target)
            elif draft := target.draft(mutation, level):
                hopeful.append(target)
                misses = 0
                yield draft
            elif (misses := misses + 1) % _FILES_PER_TURN == 0:
                yield None
        if not (targets := hopeful):
            return


class _Target:
    """A file, parsed when first needed, and the lines that its tasks have used."""

    def __init__(self, file: SourceFile, seed: int, skipped: Counter[str]) -> None:
        self.file, self.tasks = file, 0
        self._seed, self._skipped = seed, skipped
        self._parsed: tuple[Syntax, Features] | None = None
        self._sites: dict[str, list[Site]] = {}
        self._used: set[int] = set()

    def draft(self, mutation: Mutation, level: Level) -> Draft | None:
        if not self._parsed:
            syntax = Syntax(self.file.text, BY_SUFFIX[self.file.suffix])
            self._parsed = syntax, Features(syntax)
            self._skipped.update([] if syntax.parses else ["unparsable"])
        syntax, features = self._parsed
        if not syntax.parses:
            return None
        if mutation.name not in self._sites:
            self._sites[mutation.name] = list(mutation.find(syntax))
            Random(f"{self._seed}/{self.file.path}/{mutation.name}").shuffle(self._sites[mutation.name])
        sites = self._sites[mutation.name]
        free = (site for site in sites[:] if self._used.isdisjoint(self._rows(site)))
        for _, site in zip(range(_TRIES), (s for s in free if features.allow(level, s.edits[0].start)), strict=False):
            sites.remove(site)
            if draft := self._make(syntax, features, site, mutation, level):
                self._used.update(near for row in self._rows(site) for near in range(row - _NEAR, row + _NEAR + 1))
                self.tasks += 1
                return draft
        return None

    def _rows(self, site: Site) -> list[int]:
        return [self.file.text.row(edit.start) for edit in site.edits]

    def _make(self, right: Syntax, features: Features, site: Site, mutation: Mutation, level: Level) -> Draft | None:
        file, first = self.file, site.edits[0]
        wrong = Syntax(SourceText(file.text.edited(site.edits)), right.language)
        if wrong.prose != right.prose or wrong.code == right.code or not wrong.parses:
            return None
        if not (paragraphs := prompt(file.path, right, wrong, site, mutation, level)):
            return None
        metadata = {
            "mutation": mutation.name,
            "category": mutation.category,
            "difficulty": level.name,
            "difficulty_score": features.score(first.start),
            "file_path": file.path,
            "line_number": file.text.row(first.start) + 1,
            "original_snippet": file.text.data[first.start : first.end].decode(),
            "mutated_snippet": first.new.decode(),
            "context": features.context(first.start),
        }
        return Draft(
            name=f"{mutation.category}-{mutation.name}",
            paragraphs=paragraphs,
            input={file.path: file.saved(wrong.text.data)},
            expected={file.path: file.saved(file.text.data)},
            metadata=metadata,
            language=right.language.name,
            exact=right.has_meaningful_line_ends,
        )
