"""A long run under faults: kills of the driver and of workers, 429s, cut streams, and runaway commands.

    python benchmarks/soak.py [--trials 2000] [--kills 8] [--worker-kills 16] [--workers 3] [--seed 0]

It prints its figures as JSON, and exits with 1 if `problems` lists any. The model is scripted.
Every fourth task needs a prepared environment, which its agent must find in place.
"""

import argparse
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.agents import SOLVE
from support.cli import WORKER, Proctor, children_of, processes_with, workers_of
from support.model import Fail, Say, ScriptedModel, call
from support.suites import write_files, write_suite

CAPS = "sizes = {processes = 64, disk_mb = 4, output_mb = 2}"
# Each goes far past its cap and then ends, so that the machine is safe even if the cap fails.
RUNAWAYS = {
    "output": "yes | head -c 100000000; sleep 20",
    "processes": "for _ in $(seq 400); do sleep MARK & done; sleep 20",
    "disk": "head -c 20000000 /dev/zero > ~/big; sleep 20",
}
PREPARE = 'prepare = "mkdir deps && echo {} >deps/version"'
ENVIRONMENTS = 3
RUNAWAY_SHARE = 0.01
FAULT_SHARE = 0.03
MOST_GROWTH = 1.25


class Soak:
    def __init__(self, folder, trials, seed):
        self.chance, self.seed, self.folder = random.Random(seed), seed, folder
        self.mark = f"60.{random.SystemRandom().randrange(10**12)}"
        each = max(1, round(trials * RUNAWAY_SHARE))
        self.kinds = [*RUNAWAYS] * each + [None] * (trials - each * len(RUNAWAYS))
        self.chance.shuffle(self.kinds)
        self.asked, self.faults, self.kept = Counter(), Counter(), {}
        self.proctor, self.out, self.scratch = Proctor(folder), folder / "out", folder / "scratch"
        self.scratch.mkdir()
        self.proctor.env |= {"TMPDIR": str(self.scratch), "PROCTOR_CACHE": str(folder / "cache")}
        self.workers_seen, self.worker_moments, self.asked_again = set(), [], set()
        suite = write_suite(folder / "suite", trials, {"task.toml": CAPS})
        write_files(suite, {f"task-{number}/prompt.md": f"Fix case {number}." for number in range(trials)})
        prepared = {n: PREPARE.format(n % ENVIRONMENTS) for n in range(trials) if is_prepared(n)}
        write_files(suite, {f"task-{number}/task.toml": f"{line}\n{CAPS}" for number, line in prepared.items()})

    def reply(self, request):
        """A call's fate depends on the seed, its trial and how often that has asked, and not on the order of trials."""
        number = int(re.search(r"Fix case (\d+)", str(request["messages"]))[1])
        self.asked[number] += 1
        # Seen from the model's side, so it does not rely on the record's own list of attempts.
        if any(map(is_graded, self.records(f"task-{number}"))):
            self.asked_again.add(number)
        luck = random.Random(f"{self.seed} {number} {self.asked[number]}").random()
        first = self.asked[number] == 1
        if luck < FAULT_SHARE or (first and number == 0):
            self.faults["429"] += 1
            return Fail(429)
        if request.get("stream") and (luck > 1 - FAULT_SHARE or (first and number == 1)):
            self.faults["cut_stream"] += 1
            return Say("I will", breaks="cut")
        if any(message["role"] == "tool" for message in request["messages"]):
            return Say("Done.")
        line = RUNAWAYS.get(self.kinds[number], f"(setsid sleep MARK &); {SOLVE}")
        if is_prepared(number):
            line = f"grep -qx {number % ENVIRONMENTS} deps/version || exit; {line}"
        return call("bash", command=line.replace("MARK", self.mark))

    def run(self, kills, worker_kills, jobs, workers):
        """Returns the last process's memory in MB over time. Kills come early, so that a leak has time to show."""
        arguments = ("run", "suite", "--model", "openai/m", "--tools", "bash", "--set", "stream=true")
        # The precheck would run twice as many trials as the soak, and none of them under faults.
        arguments += ("--no-precheck", "--jobs", jobs, "--workers", workers, "--out", self.out)
        # A trial may be on each worker that is killed.
        arguments += ("--retries", 2 + worker_kills)
        self.worker_moments = sorted(self.chance.sample(range(2, len(self.kinds) * 4 // 5), worker_kills))
        for moment in sorted(self.chance.sample(range(2, len(self.kinds) * 2 // 5), kills)):
            begun = max(moment, len(self.asked) + 1)
            with self.start(arguments) as process:
                while len(self.asked) < begun and process.poll() is None:
                    self.kill_a_worker_if_due(process)
                    time.sleep(0.02)
                time.sleep(self.chance.uniform(0, 0.1))
                process.kill()
            self.faults["kill"] += process.returncode == -9
            self.kept = {path: path.read_bytes() for path in self.records() if is_graded(path)} | self.kept
            arguments = ("resume", self.out)
        memory, begun = [], len(self.asked)
        with self.start(arguments) as process:
            while process.poll() is None:
                resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                if resident and begun < len(self.asked) < len(self.kinds):
                    memory.append(int(resident[1]) / 1024)
                self.kill_a_worker_if_due(process)
                time.sleep(0.05)
        self.exit_code = process.returncode
        return memory

    def kill_a_worker_if_due(self, driver):
        """Kill a worker that has a sandbox open, so that each kill hits trials."""
        self.workers_seen.update(workers := workers_of(driver.pid))
        if self.worker_moments and self.worker_moments[0] <= len(self.asked):
            for worker in filter(children_of, self.chance.sample(workers, len(workers))):
                os.kill(worker, signal.SIGKILL)
                self.faults["worker_kill"] += 1
                self.worker_moments.pop(0)
                return

    def start(self, arguments):
        return self.proctor.start(*arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def records(self, task="*"):
        return self.out.glob(f"trials/{task}/*/*/record.json")

    def figures(self, memory):
        records = [json.loads(path.read_bytes()) for path in self.records()]
        graded = {record["task"]: record for record in records if record["gradings"]}
        found = {
            task: (r["gradings"][-1]["status"], r["attempts"][-1]["facts"].get("cut")) for task, r in graded.items()
        }
        wanted = {f"task-{n}": ("failed" if kind else "passed", kind) for n, kind in enumerate(self.kinds)}
        fifth = max(1, len(memory) // 5)
        early, late = (median(part or [0]) for part in (memory[fifth : 2 * fifth], memory[-fifth:]))
        built = len(list(self.folder.glob("cache/prepared/*/workspace")))
        needed = len({number % ENVIRONMENTS for number in range(len(self.kinds)) if is_prepared(number)})
        problems = {
            "exit_code": self.exit_code,
            "lost": len(wanted.keys() - found.keys()),
            "doubled": sum(sum(a["outcome"] == "worked" for a in r["attempts"]) > 1 for r in records)
            + sum(len(verdicts_of(record)) > 1 for record in records),
            "asked_after_verdict": sorted(self.asked_again),
            "rewritten": sum(path.read_bytes() != data for path, data in self.kept.items()),
            "wrong": [task for task in found if found[task] != wanted[task]],
            "extra_environments": built - needed,
            "left_running": processes_with(f"sleep {self.mark}") + processes_with(str(self.scratch)),
            "workers_left": sorted(self.workers_seen.intersection(processes_with(WORKER))),
            "left_on_disk": [path.name for path in self.scratch.iterdir()],
            "memory_grew": early > 0 and late > early * MOST_GROWTH,
        }
        return {
            "verdicts": Counter(status for status, _ in found.values()),
            "attempts": Counter(attempt["outcome"] for record in records for attempt in record["attempts"]),
            "gradings_lost": sum(len(record["gradings"]) - len(verdicts_of(record)) for record in records),
            "faults": self.faults,
            "environments_built": built,
            "cuts": Counter(cut for _, cut in found.values() if cut),
            "memory_mb": {"early": round(early, 1), "late": round(late, 1), "most": round(max(memory, default=0), 1)},
            "problems": {name: value for name, value in problems.items() if value},
        }


def is_prepared(number):
    return number % 4 == 3


def verdicts_of(record):
    """A worker that is killed during grading leaves a grading with an error, which is no verdict."""
    return [grading for grading in record["gradings"] if grading["status"] != "error"]


def is_graded(path):
    return bool(verdicts_of(json.loads(path.read_bytes())))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"trials": 2000, "kills": 8, "worker-kills": 16, "workers": 3, "seed": 0, "jobs": 8}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        soak = Soak(Path(folder), given.trials, given.seed)
        with ScriptedModel(soak.reply) as model:
            soak.proctor.env |= model.env
            figures = soak.figures(soak.run(given.kills, given.worker_kills, given.jobs, given.workers))
    print(json.dumps(vars(given) | figures | {"seconds": round(time.monotonic() - began)}, indent=2))
    return bool(figures["problems"])


if __name__ == "__main__":
    sys.exit(main())
