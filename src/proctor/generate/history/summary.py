"""The summary of `proctor generate`: the chosen commands, the counts of commits, and advice if tasks are too few."""

import re
from collections import Counter
from collections.abc import Iterator
from textwrap import indent

from proctor.core.text import count, some
from proctor.generate.history.funnel import OF_THE_MACHINE, REASONS
from proctor.generate.history.generation import Generation
from proctor.generate.history.suite_folder import FUNNEL

_SHOWN_COMMANDS = 3
_DATE_LIMITS = re.compile(r"(?: --exclude-newer\S+)+")
"""uv's flags for the releases of a commit's date, which are long and differ for each environment."""


def summary_of(generation: Generation) -> Iterator[str]:
    funnel, recipes = generation.funnel, [task.recipe for task in generation.made]
    yield from _commands("prepare", Counter(_DATE_LIMITS.sub(" ...", r.install.command or "(none)") for r in recipes))
    yield from _commands("test", Counter(recipe.test for recipe in recipes))
    if environments := {(r.install.command, r.prepare_commit) for r in recipes if r.install.command}:
        yield f"{count(len(recipes), 'new task')} in {count(len(environments), 'environment')}."
    yield ""
    yield from funnel.lines()
    yield ""
    yield from (f"{count(number, 'new task')} {remark}." for remark, number in funnel.notes.items() if number)
    if funnel.tasks < generation.wanted:
        yield from _shortfall(generation)
    if generation.folder.outcomes:
        yield f"{FUNNEL} has the details for each commit that changes both source and tests."


def _commands(name: str, chosen: Counter[str]) -> Iterator[str]:
    for command, tasks in chosen.most_common(_SHOWN_COMMANDS):
        yield f"{name}, for {count(tasks, 'task')}: {command}"
    if (more := len(chosen) - _SHOWN_COMMANDS) > 0:
        yield f"{name}: {more} more, each in its task.toml"


def _shortfall(generation: Generation) -> Iterator[str]:
    funnel, repository = generation.funnel, generation.repository
    if generation.has_given_up:
        why = f"it gave up after {generation.most_broken_in_a_row} commits in a row whose tests could not be run"
    elif generation.settings.since:
        why = f"no more commits came since {generation.settings.since}"
    elif repository.is_shallow:
        why = "the clone is shallow. Run `git fetch --unshallow` in it, and then this command again"
    else:
        why = "the history has no more usable commits"
    yield f"That is fewer than the {generation.wanted:,} asked for: {why}."
    if funnel.dropped["no_tests"] and not generation.folder.outcomes:
        yield "No commit changes source together with a test, such as tests/*, test_*.py, *.test.js or *_test.go."
    if not (broken := [outcome for reason, outcome in funnel.examples.items() if reason in OF_THE_MACHINE]):
        return
    for outcome in broken:
        assert outcome.dropped
        yield f"For {outcome.commit[:8]}, {REASONS[outcome.dropped]}{':' if outcome.detail else '.'}"
        yield from indent(outcome.detail, "    ").splitlines()
    yield "Give the commands yourself: --prepare installs the dependencies, and --test writes $PROCTOR_TEST_REPORT."


def warnings_of(generation: Generation) -> Iterator[str]:
    """Yield the warnings about a repository that are shown before generation starts."""
    repository = generation.repository
    if submodules := repository.files_at(repository.tip).submodules:
        yield f"Submodules are empty in the tasks, so tests that need them do not count: {some(submodules)}."
    if repository.is_shallow:
        yield "The clone is shallow, so only its own commits can become tasks."
