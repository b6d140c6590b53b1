"""How long `proctor view` takes to open a large run.

    python benchmarks/viewer.py [--tasks 1000] [--keep DIR]

The run is a real one of a simulated model on the starter suite, with 2 variants and 5 repeats, whose tasks are
copied under new names. The clock runs from starting the command to the first painted overview, in a Chromium that
is already open. It needs playwright, and chromium on PATH.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import proctor
from proctor.store.directory import RunDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser import chromium

PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def make_run(folder, tasks):
    tools = ["read,ls,replace", "read,ls,hashline"]
    seed = RunDirectory(proctor.run("starter", model="sim/sloppy", tools=tools, repeats=5, out=folder / "seed").path)
    originals = {f"task-{n:05}": seed.manifest.tasks[n % len(seed.manifest.tasks)] for n in range(tasks)}
    planned = tuple(task.model_copy(update={"id": name}) for name, task in originals.items())
    large = RunDirectory(folder / "large")
    large.path.mkdir()
    large.write_manifest(seed.manifest.model_copy(update={"tasks": planned}))
    for key in large.manifest.trials():
        source, copy = seed.trial_folder(key._replace(task=originals[key.task].id)), large.trial_folder(key)
        shutil.copytree(source / "attempt-1", copy / "attempt-1", copy_function=os.link)
        record = json.loads((source / "record.json").read_bytes())
        (copy / "record.json").write_text(json.dumps(record | {"task": key.task}))


def measure(browser, run):
    page, marks = browser.new_page(), [time.perf_counter()]
    line = [sys.executable, "-m", "proctor", "view", run]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            marks.append(time.perf_counter())
            page.goto(url)
            page.evaluate(PAINTED)
            marks.append(time.perf_counter())
            assert page.locator(".lead").count() == 1
            page.wait_for_load_state("networkidle")
            clicked = time.perf_counter()
            page.evaluate("document.querySelector('.grid .mark').click()")
            page.wait_for_function("() => document.querySelector('.transcript')")
            trial = time.perf_counter() - clicked
        finally:
            page.close()
            server.terminate()
    return marks[1] - marks[0], marks[2] - marks[1], marks[2] - marks[0], trial


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=1000, help="each has 10 trials")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="make the run here, or use the one that is here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if not (folder / "large").exists():
            make_run(folder, options.tasks)
        with chromium() as browser:
            rounds = [measure(browser, folder / "large") for _ in range(options.rounds)]
        trials = sum(1 for _ in RunDirectory(folder / "large").manifest.trials())
    print(f"{trials:,} trials, {options.rounds} rounds, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    names = ("server ready", "page painted", "open, in all", "one trial")
    for name, times in zip(names, zip(*rounds, strict=True), strict=True):
        print(f"{name:14} median {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
