"""Making tasks from the newest suitable commits, several at a time."""

import asyncio
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from proctor.core.text import clip, some, storable
from proctor.core.threads import offload
from proctor.generate.history.candidates import MAX_PATCH_BYTES, Candidate, Patches
from proctor.generate.history.copies import InstalledPackages
from proctor.generate.history.funnel import OF_THE_COMMIT, OF_THE_MACHINE, REASONS, Dropped, Funnel, Outcome
from proctor.generate.history.interface import interface_of
from proctor.generate.history.issues import IssueWriter
from proctor.generate.history.measuring import TestRunner
from proctor.generate.history.prompts import informative_words, is_thin, message_of, prompt_of
from proctor.generate.history.recipes import recipes
from proctor.generate.history.repository import Repository
from proctor.generate.history.settings import HistorySettings
from proctor.generate.history.suite_folder import SuiteFolder, TaskFiles
from proctor.sandboxes.scratch import remove_tree

_BROKEN_AT_FIRST = 8
_BROKEN_LATER = 24
_DETAIL_CHARACTERS = 1200


@dataclass
class Generation:
    repository: Repository
    folder: SuiteFolder
    settings: HistorySettings
    runner: TestRunner
    writer: IssueWriter | None
    wanted: int
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self.funnel = Funnel()
        self.made: list[TaskFiles] = []
        earlier = self.folder.outcomes.values()
        self._flaky = {name for outcome in earlier for name in outcome.flaky}
        self._commits_by_change = {outcome.fingerprint: outcome.commit for outcome in earlier if outcome.task}
        self._packages = InstalledPackages()
        self._newest = self.repository.files_at(self.repository.tip)
        commands = json.dumps([self.settings.prepare, self.settings.test])
        self._commands = hashlib.sha256(commands.encode()).hexdigest()[:8]
        self._broken = 0

    @property
    def most_broken_in_a_row(self) -> int:
        """The number of commits in a row whose tests cannot run, after which it gives up.

        It is higher once a task is made, as a stretch of history may just need another version of a tool.
        """
        return _BROKEN_LATER if self.funnel.tasks else _BROKEN_AT_FIRST

    @property
    def has_given_up(self) -> bool:
        return self._broken >= self.most_broken_in_a_row

    async def run(self, candidates: Iterator[Candidate]) -> None:
        """Look at commits, newest first, until the suite has the wanted number of tasks. Its existing tasks count."""
        running: set[asyncio.Task[None]] = set()
        try:
            while True:
                # Any commit under way may become a task, so no more are started than are still wanted.
                has_room = len(running) < min(self.settings.jobs, self.wanted - self.funnel.tasks)
                if has_room and not self.has_given_up and (found := await offload(partial(next, candidates, None))):
                    running.add(asyncio.create_task(self._look_at(found)))
                elif running:
                    done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                    await asyncio.gather(*done)
                else:
                    return
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _look_at(self, candidate: Candidate) -> None:
        commit = candidate.commit
        outcome = Outcome(commit=commit.id, subject=clip(storable(_subject(candidate)), 200), settings=self._commands)
        earlier = self.folder.outcomes.get(commit.id)
        if earlier and (earlier.task or (earlier.dropped in OF_THE_COMMIT and earlier.settings == self._commands)):
            self.funnel.add(earlier, is_new=False)
            return
        if not (candidate.sources and candidate.tests):
            reason = "no_tests" if candidate.sources else "no_source"
            self.funnel.add(outcome.model_copy(update={"dropped": reason}), is_new=False)
            return
        known = set(self._flaky)
        try:
            patches = await self._screened(candidate)
            task, notes = await self._task_from(candidate, patches)
        except Dropped as dropped:
            detail = clip(storable(str(dropped)), _DETAIL_CHARACTERS)
            result = {"dropped": dropped.reason, "detail": detail}
            self._broken += dropped.reason in OF_THE_MACHINE
        else:
            self.folder.add_task(task, self._newest)
            self.made.append(task)
            result = {"task": candidate.task_id, "detail": "\n".join(notes), "fingerprint": patches.fingerprint}
            self._broken = 0
        self._settle(outcome.model_copy(update={**result, "flaky": tuple(sorted(self._flaky - known))}))
        self._leave_out_flaky_tests()

    async def _screened(self, candidate: Candidate) -> Patches:
        """Return a change's patches, or raise `Dropped` for a reason that needs no test run."""
        if excess := candidate.excess(self.settings.max_lines):
            raise Dropped("too_large", excess)
        if re.match(r"revert\b", message := message_of(candidate), re.IGNORECASE):
            raise Dropped("revert")
        if not informative_words(message) and not self.writer:
            raise Dropped("thin_message")
        patches = await offload(partial(Patches.of, candidate, self.repository))
        if (size := len(patches.reference) + len(patches.tests)) > MAX_PATCH_BYTES:
            raise Dropped(
                "too_large", f"its patches take {size >> 10:,} KiB, and the limit is {MAX_PATCH_BYTES >> 10} KiB"
            )
        if (
            first := self._commits_by_change.setdefault(patches.fingerprint, candidate.commit.id)
        ) != candidate.commit.id:
            raise Dropped("repeat", f"the same as {first}")
        return patches

    async def _task_from(self, candidate: Candidate, patches: Patches) -> tuple[TaskFiles, list[str]]:
        """Return a change's task with remarks on it, or raise `Dropped`."""
        ways = await offload(lambda: list(recipes(candidate, self.repository, self.settings)))
        measured = await self.runner.measure(candidate, patches, ways, self._flaky)
        before, after = map(self.repository.files_at, (candidate.base, candidate.commit.id))
        if copy := await offload(partial(self._packages.copy_of_fix, candidate, before, after, measured.packages)):
            raise Dropped("later_copy", copy)
        interface = await offload(partial(interface_of, candidate, patches, before, after))
        message = message_of(candidate)
        issue = await self.writer.write(message, patches, interface) if self.writer else None
        if not (issue or informative_words(message)):
            raise Dropped("thin_message", "the issue that the model wrote could not be used either")
        task = replace(
            measured.task,
            prompt=prompt_of(issue or message, interface),
            prompt_model=self.settings.model if issue else None,
            is_advisory=not issue and is_thin(message),
        )
        remarks = {
            "advisory, as the message is thin": task.is_advisory,
            "with a model-written prompt": issue,
            "with the commit's message, as the model's issue was refused": self.writer and not issue,
            "with today's dependencies, as those of its date did not work": task.recipe.install.is_todays,
        }
        return task, [remark for remark, holds in remarks.items() if holds]

    def _settle(self, outcome: Outcome) -> None:
        self.folder.record(outcome)
        self.funnel.add(outcome, is_new=True)
        result = f"dropped ({REASONS[outcome.dropped]})" if outcome.dropped else "task"
        self.say(f"[{self.funnel.tasks}/{self.wanted}] {outcome.commit[:8]} {result}: {outcome.subject:.70}")

    def _leave_out_flaky_tests(self) -> None:
        """Remove the tests that any commit has shown to be flaky from the new tasks.

        A task that is left with no test to fix is dropped.
        """
        for task in list(self.made):
            if not (found := self._flaky.intersection([*task.fail_to_pass, *task.pass_to_pass])):
                continue
            self.made.remove(task)
            fixed, kept = ([n for n in names if n not in found] for names in (task.fail_to_pass, task.pass_to_pass))
            place = self.folder.path / task.candidate.task_id
            if fixed:
                self.made.append(steady := replace(task, fail_to_pass=fixed, pass_to_pass=kept))
                steady.write(place)
                continue
            remove_tree(place)
            self.funnel.take_back(outcome := self.folder.outcomes[task.candidate.commit.id])
            self._settle(outcome.model_copy(update={"task": None, "dropped": "flaky", "detail": some(sorted(found))}))


def _subject(candidate: Candidate) -> str:
    """Return a line that says what a change does. A merge's own subject often names only its branch."""
    is_merge = len(candidate.commit.parents) > 1
    return (message_of(candidate).partition("\n")[0] if is_merge else "") or candidate.commit.subject
