"""Grading by a step's verifier: a script whose exit code is ignored, and which writes rewards to a file."""

import json
import math
import posixpath
import shlex
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress

from pydantic import JsonValue

from proctor.core.errors import BadInput, Fault
from proctor.core.journal import Journal, Noted, notes_on
from proctor.core.records import Grade
from proctor.core.task import Artifact, Environment, Step
from proctor.core.text import clip, storable
from proctor.core.trees import Blob
from proctor.core.values import Settings, Value
from proctor.graders.base import Evidence, Grader, GradingPlace, Staged
from proctor.sandboxes.base import Command, Sandbox
from proctor.suites.harbor.extension import Verification, Verifier
from proctor.trial.network import network_policy

LOGS = "/logs/verifier"
TESTS = "/tests"
_OUTPUT = "test-stdout.txt"
_CLEAR = f"cd {LOGS} && rm -rf reward.txt reward.json {_OUTPUT} && [ ! -L {LOGS} ] && [ ! -f {TESTS} ]"
"""Removes earlier rewards. It fails if the agent has broken the two folders, which are then replaced."""
_TOPIC = "rewards"
_NEVER_EMPTIED = ("/", "/etc", "/logs")
"""Folders that are kept before artifacts are copied in, as Docker or the verifier needs their files."""
_SHOWN_CHARACTERS = 8000
_SHARED = (
    "The tests ran in the agent's own container, as the task asks. The agent could have altered the programs that "
    "they use, and `proctor regrade` cannot run them again."
)
_SERVICES_ENDED = (
    "Processes that were left running were ended before grading. If the tests need them: --set keep_services=true."
)


class Finding(Value):
    """What a verifier wrote for one step."""

    step: int
    verifier: str
    """The hash of the verifier that wrote the rewards."""
    rewards: dict[str, float]
    output: str
    caveats: tuple[str, ...]


class RewardOptions(Settings):
    key: str | None = None
    """The reward that is the score, if the verifier writes several."""
    threshold: float = 1
    """The reward at which a trial passes."""


class RewardGrader(Grader):
    Options = RewardOptions
    options: RewardOptions

    def runs_in(self, step: Step) -> GradingPlace:
        return "agent_sandbox" if Verification.of(step).shares_container else "fresh_sandbox"

    def check(self, step: Step) -> None:
        if not Verification.of(step).verifier:
            raise BadInput("the reward grader is for Harbor tasks. Use a command grader.")

    def describe(self) -> str:
        return f"the verifier's {self.options.key or 'reward'} is at least {self.options.threshold:g}"

    async def observe(self, evidence: Evidence, sandbox: Sandbox) -> None:
        verifier = _verifier_of(evidence)
        if sandbox.ended_background_processes:
            sandbox.add_caveat(_SERVICES_ENDED)
        async with network_policy(sandbox, verifier.network, evidence.journal):
            finding = await _verify(sandbox, evidence)
        if evidence.number + 1 < len(evidence.task.steps):
            await sandbox.put((), emptied=[TESTS, LOGS])
        _keep(evidence.journal, finding)

    async def grade(self, evidence: Evidence) -> Grade:
        verifier, finding = _verifier_of(evidence), await finding_for(evidence)
        reward, caveats = self._choose(finding.rewards, evidence)
        rewards: dict[str, JsonValue] = {**finding.rewards}
        return Grade(
            grader="reward",
            passed=reward >= self.options.threshold,
            score=reward,
            summary=", ".join(f"{name} {value:g}" for name, value in finding.rewards.items()),
            output=finding.output,
            facts={"rewards": rewards, "container": "fresh" if verifier.environment else "shared"},
            caveats=(*finding.caveats, *caveats),
        )

    @asynccontextmanager
    async def stage(self, evidence: Evidence, grade: Grade | None) -> AsyncIterator[Staged]:
        verifier = _verifier_of(evidence)
        place = verifier.environment
        async with _separate(evidence, verifier, place) if place else evidence.reopened() as sandbox:
            await _put_tests(sandbox, verifier, is_strict=Verification.of(evidence.step).is_strict)
            script = shlex.quote(verifier.script.path)
            async with network_policy(sandbox, verifier.network, evidence.journal):
                variables = sandbox.spec.filled(verifier.script.variables)
                yield Staged(sandbox, f"{script}; grep -H . {LOGS}/reward.*", variables, verifier.user)

    def _choose(self, rewards: Mapping[str, float], evidence: Evidence) -> tuple[float, tuple[str, ...]]:
        key, names = self.options.key or "reward", ", ".join(rewards)
        if key in rewards:
            return rewards[key], ()
        has_steps = len(evidence.task.steps) > 1
        others_have_it = has_steps and any(key in other.rewards for other in _findings(evidence.journal))
        if self.options.key is None and not others_have_it:
            choice = f"The lowest of the rewards {names} was used. To choose one: --set reward_key=NAME."
            return min(rewards.values()), (choice,) if len(rewards) > 1 or has_steps else ()
        if has_steps:
            return 0, (f"A step without the reward {key!r} counted as 0.",)
        raise Fault(
            f"the verifier wrote no reward called {key!r}, only {names}. Set reward_key to one of those.", retry=False
        )


async def finding_for(evidence: Evidence, *, keep: bool = False) -> Finding:
    """Return a step's rewards from the journal, or else run the verifier in its own container.

    With `keep`, a new result is written to the journal.
    """
    verifier = _verifier_of(evidence)
    wanted = evidence.number, verifier.digest()
    for stored in _findings(evidence.journal):
        if (stored.step, stored.verifier) == wanted:
            return stored
    if not verifier.environment:
        raise Fault(
            "this trial was graded in the agent's own container, which is gone, so it cannot be regraded with "
            "other tests. Put the tests back as they were, or start a new run.",
            retry=False,
        )
    async with _separate(evidence, verifier, verifier.environment) as sandbox:
        finding = await _verify(sandbox, evidence)
    if keep:
        _keep(evidence.journal, finding)
    return finding


def _verifier_of(evidence: Evidence) -> Verifier:
    verifier = Verification.of(evidence.step).verifier
    assert verifier
    return verifier


@asynccontextmanager
async def _separate(evidence: Evidence, verifier: Verifier, environment: Environment) -> AsyncIterator[Sandbox]:
    """Open the verifier's own container, which gets nothing of the agent's but its artifacts."""
    environment = environment.model_copy(update={"network": verifier.network, "user": verifier.user})
    async with evidence.fresh_sandbox(environment, verifier.input) as sandbox:
        # A link among them could lead a later file anywhere, such as over the tests.
        links = tuple(f"{path}/" for path, blob in evidence.artifacts.items() if blob.kind == "link")
        closed = (f"{TESTS}/", f"{LOGS}/", *links)
        files = {
            path: blob
            for path, blob in evidence.artifacts.items()
            if not path.startswith(closed) and path not in (TESTS, LOGS, "/logs")
        }
        # Otherwise a file that the agent deleted or renamed would come back from the image.
        folders = (_located(artifact, evidence, sandbox) for artifact in Verification.of(evidence.step).artifacts)
        emptied = [f for f in folders if f not in _NEVER_EMPTIED and any(path.startswith(f"{f}/") for path in files)]
        await sandbox.put(files.items(), emptied)
        yield sandbox


def _located(artifact: Artifact, evidence: Evidence, fresh: Sandbox) -> str:
    workdir = evidence.task.environment.workdir or fresh.workspace.path
    return posixpath.normpath(posixpath.join(workdir, artifact.path))


async def _put_tests(sandbox: Sandbox, verifier: Verifier, *, is_strict: bool) -> None:
    """Copy the tests in, and remove earlier rewards. Harbor leaves the other files of both folders."""
    if is_strict or verifier.environment:
        await sandbox.put_script(verifier.script, emptied=[LOGS], replaces=is_strict)
    elif (await sandbox.run(Command(("sh", "-c", _CLEAR), user="0"), timeout=verifier.timeout)).exit_code == 0:
        await sandbox.put_script(verifier.script, replaces=False)
    else:
        await sandbox.put_script(verifier.script, emptied=[LOGS])


async def _verify(sandbox: Sandbox, evidence: Evidence) -> Finding:
    """Run the verifier in a sandbox whose agent has been stopped."""
    verifier, step, journal = _verifier_of(evidence), evidence.number, evidence.journal
    is_strict = Verification.of(evidence.step).is_strict
    await _put_tests(sandbox, verifier, is_strict=is_strict)
    line = f"{shlex.quote(verifier.script.path)} >{LOGS}/{_OUTPUT} 2>&1"
    command = Command.bash(line, sandbox.spec.filled(verifier.script.variables), verifier.user)
    finished = await sandbox.run(command, timeout=verifier.timeout)
    await sandbox.halt()
    files = {path.removeprefix(f"{LOGS}/"): blob for path, blob in (await sandbox.fetch(Artifact(path=LOGS))).items()}
    printed = files.get(_OUTPUT, Blob(b"")).data + finished.stdout + finished.stderr
    with journal.log(f"verifier.{step + 1}.log" if step else "verifier.log") as log:
        log.write(printed)
    output = storable(printed.decode(errors="replace"))
    try:
        if finished.exit_code is None:
            raise ValueError(f"did not end within {verifier.timeout:g} s")
        rewards, caveats = _rewards_in(files, is_strict=is_strict)
    except ValueError as problem:
        memory = ", and ran out of memory" if await sandbox.ran_out_of_memory() else ""
        said = f" Its output ends: {output.strip()[-300:]}" if output.strip() else ""
        raise Fault(f"the verifier {problem}{memory}.{said}", retry=False) from None
    if finished.exit_code:
        await sandbox.ran_out_of_memory()
    caveats += sandbox.caveats if verifier.environment else (_SHARED,)
    shown = clip(output, _SHOWN_CHARACTERS)
    return Finding(step=step, verifier=verifier.digest(), rewards=rewards, output=shown, caveats=caveats)


def _keep(journal: Journal, finding: Finding) -> None:
    """Write a verifier's result to the journal, so that grading can read it after the container is gone."""
    journal.append(Noted(topic=_TOPIC, data=finding.model_dump(mode="json")))


def _findings(journal: Journal) -> Iterator[Finding]:
    return map(Finding.model_validate, notes_on(_TOPIC, journal.events()))


def _rewards_in(files: Mapping[str, Blob], *, is_strict: bool) -> tuple[dict[str, float], tuple[str, ...]]:
    table, single = files.get("reward.json"), files.get("reward.txt")
    if table is None:
        if single is None:
            raise ValueError(f"wrote neither reward.json nor reward.txt in {LOGS}")
        return {"reward": _single_reward(single)}, ()
    rewards = _named_rewards(table)
    if not is_strict:
        return rewards, ()
    # The agent's code runs under the tests, and can write whichever file the verifier does not.
    with suppress(ValueError):
        if single and _falls_short(other := _single_reward(single), rewards.get("reward", min(rewards.values()))):
            return rewards | {"reward": other}, (
                "reward.json and reward.txt disagreed, so the lower reward was taken.",
            )
    return rewards, ()


def _falls_short(written: float, reward: float) -> bool:
    """Say whether the number in reward.txt is below the reward, and is not just that reward rounded."""
    return written < reward and all(written != round(reward, places) for places in range(2, 17))


def _single_reward(file: Blob) -> float:
    text = file.data.decode("utf-8-sig", "replace")
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ValueError(f"wrote {text!r:.60} in reward.txt, which is not a finite number")


def _named_rewards(file: Blob) -> dict[str, float]:
    try:
        named = json.loads(file.data, parse_int=float)
    except (ValueError, RecursionError):
        named = None
    if not named or not isinstance(named, dict):
        raise ValueError("wrote a reward.json that is not an object of names and numbers")
    for value in named.values():
        if not (isinstance(value, bool | float) and math.isfinite(value)):
            raise ValueError(f"wrote {value!r:.60} in reward.json, which is not a finite number")
    return {storable(name): float(value) for name, value in named.items()}
