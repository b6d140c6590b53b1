"""How long the report of a 10,000-trial run takes to build, reading its records included.

    python benchmarks/statistics_report_speed.py

The records are copies of those of a real, simulated run of the starter suite.
"""

import tempfile
import time
from itertools import cycle
from pathlib import Path

import proctor
from proctor.store.directory import RunDirectory

TASKS, REPEATS, TOOL_SETS = 500, 5, ("read,replace", "read,patch", "read,hashline", "read,write")


def enlarged(small, path):
    tasks = tuple(t.model_copy(update={"id": f"task-{n}"}) for n, t in zip(range(TASKS), cycle(small.manifest.tasks)))
    directory = RunDirectory(path)
    path.mkdir()
    directory.write_manifest(small.manifest.model_copy(update={"tasks": tasks, "repeats": REPEATS}))
    for key, record in zip(directory.manifest.trials(), cycle(small.records())):
        directory.trial_folder(key).mkdir(parents=True)
        (directory.trial_folder(key) / "record.json").write_text(
            record.model_copy(update=key._asdict()).model_dump_json()
        )
    return path


def main():
    with tempfile.TemporaryDirectory() as folder:
        small = proctor.run("starter", model="sim/sloppy", tools=TOOL_SETS, out=Path(folder, "small"))
        path = enlarged(small, Path(folder, "large"))
        for _ in range(3):
            wall, cpu = time.perf_counter(), time.process_time()
            planned = proctor.load(path).report.planned
            print(f"{planned:,} trials: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of CPU")


if __name__ == "__main__":
    main()
