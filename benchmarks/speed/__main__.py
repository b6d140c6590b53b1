"""Measure Proctor's speed beside its peers, and print the results as Markdown.

Example: python -m benchmarks.speed trials gateway --only proctor
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import (
    containers,
    conversation,
    gateway,
    large_file,
    library,
    model,
    overhead,
    peers,
    prepared,
    scaling,
    tree,
    workers,
)
from .bench import Bench, Unsound, serving
from .results import Result, hardware, table

# Each part, with those that it can measure.
PARTS = {
    "trials": (overhead.trials, {"proctor", "inspect", "harbor", "floor"}),
    "conversation": (conversation.long_trial, {"proctor", "inspect", "floor"}),
    "help": (overhead.help_time, {"proctor", "inspect", "harbor"}),
    "gateway": (gateway.latency, {"proctor", "litellm"}),
    "concurrency": (scaling.concurrency, {"proctor", "floor"}),
    "growth": (scaling.growth, {"proctor"}),
    "workers": (workers.speed_up, {"proctor"}),
    "library": (library.calls, {"proctor"}),
    "tree": (tree.in_bubblewrap, {"proctor", "floor"}),
    "tree-docker": (tree.in_docker, {"proctor", "floor", "harbor"}),
    "prepared": (prepared.further_trial, {"proctor"}),
    "large-file": (large_file.memory, {"proctor"}),
    "docker": (containers.oracle, {"proctor", "harbor"}),
}
EVERYONE = ("proctor", "floor", *peers.REQUIREMENTS)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--only", action="append", choices=EVERYONE, help="measure only this one; repeatable")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, which show only that a part works")
    parser.add_argument("--out", type=Path, metavar="FILE", help="also write the Markdown here")
    parser.add_argument("--image", default="proctor-test:debian", help="an image with bash and cmp, for docker")
    parser.add_argument("--suite", type=Path, help="a suite of one task with prepare and a reference, for prepared")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)}. Choose from {', '.join(PARTS)}.")
    if options.out and not options.out.parent.is_dir():
        parser.error(f"there is no folder {options.out.parent} for --out.")
    options.suite = options.suite and options.suite.resolve()
    chosen = frozenset(options.only or EVERYONE)
    options.parts = [part for part in options.parts or PARTS if PARTS[part][1] & chosen]
    if not options.parts:
        parser.error("none of these parts measures what --only names.")
    options.chosen = chosen & {name for part in options.parts for name in PARTS[part][1]}
    return options


def isolate() -> None:
    """Starts this command again in a network namespace that has only loopback."""
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    loopback = ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "-"]
    os.execvp("unshare", [*unshare, *loopback, sys.executable, "-m", __package__, "--isolated", *sys.argv[1:]])


def measure(bench: Bench, parts: list[str]) -> tuple[dict[str, Result], list[str]]:
    """The result of each part, and the parts that broke."""
    results, broken = {}, []
    for part in parts:
        started = time.monotonic()
        try:
            results[part] = PARTS[part][0](bench)
        except Unsound as error:
            print(error, file=sys.stderr)
            results[part] = Result(note=f"**The part `{part}` broke, and has no figures.**")
            broken.append(part)
        print(f"{part}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    return results, broken


def markdown(bench: Bench, results: list[Result], load_before: float) -> str:
    versions = [peers.REQUIREMENTS[peer][0] for peer in peers.REQUIREMENTS if peer in bench.chosen]
    setting = f"Measured on {hardware()}, against a scripted model."
    setting += f" The load average was {load_before:.1f} before and {os.getloadavg()[0]:.1f} after."
    setting += f" Peers: {', '.join(versions)}." if versions else ""
    setting += " **These are `--quick` sizes, whose figures are mostly noise.**" if bench.quick else ""
    targets = [target.row() for result in results for target in result.targets]
    summary = table(["Target", "Measured", "Wanted", "Result"], targets)
    return "\n\n".join([setting, summary, *(result.markdown() for result in results)]) + "\n"


def main() -> int:
    options = parse()
    if not options.isolated:
        for peer in sorted(options.chosen & peers.REQUIREMENTS.keys()):
            peers.install(peer)
        if options.suite:
            prepared.warm(options.suite)
        isolate()
    load_before = os.getloadavg()[0]
    with (
        tempfile.TemporaryDirectory(prefix="speed-") as folder,
        serving([sys.executable, "-I", model.__file__], stdout=subprocess.PIPE) as server,
    ):
        port = int(server.stdout.readline())
        bench = Bench(Path(folder).resolve(), port, options.chosen, options.quick, options.image, options.suite)
        results, broken = measure(bench, options.parts)
        text = markdown(bench, list(results.values()), load_before)
        print(text, end="", flush=True)
        if options.out:
            options.out.write_text(text)
    return 1 if broken else 0


sys.exit(main())
