"""Time `proctor generate` on real code, and check what it makes.

    python benchmarks/generate_speed.py [SOURCE ...]

Without a SOURCE it uses Python's standard library, for both kinds of task.
"""

import os
import resource
import subprocess
import sys
import sysconfig
import tempfile
import time

COUNT = 200


def proctor(*arguments):
    return subprocess.run([sys.executable, "-m", "proctor", *arguments], capture_output=True, text=True)


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(source, kind):
    with tempfile.TemporaryDirectory() as out:
        wall, cpu = time.monotonic(), cpu_seconds()
        made = proctor("generate", source, "--out", out, "--kind", kind, "--count", str(COUNT))
        wall, cpu, load = time.monotonic() - wall, cpu_seconds() - cpu, os.getloadavg()[0]
        if made.returncode:
            sys.exit(made.stderr)
        tasks = sum(entry.is_dir() for entry in os.scandir(out))
        print(f"{source} {kind}: {tasks} tasks in {wall:.1f} s ({cpu:.1f} s of CPU, load {load:.1f})", flush=True)
        checked = proctor("check", out)
        print(f"  proctor check exits {checked.returncode}: {(checked.stdout or checked.stderr).strip()}", flush=True)
        return tasks == COUNT and not checked.returncode


if __name__ == "__main__":
    standard = [(sysconfig.get_path("stdlib"), kind) for kind in ("bugs", "refactors")]
    results = [measure(*case) for case in [(source, "bugs") for source in sys.argv[1:]] or standard]
    sys.exit(not all(results))
