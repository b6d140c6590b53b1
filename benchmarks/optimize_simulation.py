"""How often `proctor optimize` says `better`, on a simulated agent and reflector that are served on loopback.

    python benchmarks/optimize_simulation.py [planted=20] [nothing=40] [memorising=40]     # or seeds such as 10:20

The agent passes a task by chance: 10% to 60% of the time, by task. So luck alone often makes a new text look better.

planted     With a rule in its instructions, it passes 90% of the time. Only a failed check's details show that rule.
nothing     No text changes anything. The reflector adds a new sentence each time.
memorising  It always passes a task that its instructions name, and the reflector lists the tasks that it is shown.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import proctor

from support.model import ScriptedModel
from support.optimizing import World, write_project

TASKS, MAX_TRIALS = 48, 140


def simulate(kind: str, seeds: range, folder: Path, model: ScriptedModel) -> None:
    counts = Counter[str]()
    for seed in seeds:
        model.script = world = World(kind, seed)
        result = proctor.optimize(
            folder / "experiment.toml",
            target=folder / "AGENTS.md",
            reflect_model="openai/reflector",
            out=folder / f"{kind}-{seed}",
            seed=seed,
            max_trials=MAX_TRIALS,
        )
        model.requests.clear()
        first, best = (result.search.candidates[number].validation for number in (0, result.search.best))
        counts[result.verdict] += 1
        counts["found the rule"] += world.rule in result.text
        counts["gained on validation"] += best.value > first.value
        counts["tested"] += result.difference is not None
        print(kind, seed, result.verdict, result.difference, file=sys.stderr, flush=True)
    print(f"Simulated, {kind}, {len(seeds)} seeds: {dict(counts)}", flush=True)


def main() -> None:
    wanted = dict(word.split("=") for word in sys.argv[1:]) or {"planted": "20", "nothing": "40", "memorising": "40"}
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        os.environ.update(model.env)
        write_project(Path(folder), TASKS)
        for kind, seeds in wanted.items():
            simulate(kind, range(*map(int, seeds.split(":"))), Path(folder), model)


if __name__ == "__main__":
    main()
