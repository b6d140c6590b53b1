"""The speed benchmark still runs Proctor and the floors to the right verdicts. No time is asserted."""

import subprocess
import sys
from pathlib import Path

from support import needs


def test_the_benchmark_measures_proctor_and_the_floors(tmp_path):
    needs.bubblewrap()
    needs.program("unshare")
    needs.program("ip")
    out = tmp_path / "results.md"
    line = [sys.executable, "-m", "benchmarks.speed", "trials", "conversation", "--quick"]
    line += ["--only", "proctor", "--only", "floor"]

    ended = subprocess.run([*line, "--out", out], cwd=Path(__file__).parents[1], capture_output=True, text=True)

    assert ended.returncode == 0, ended.stderr
    assert ended.stdout == out.read_text()
    rows = [row.strip("| ").split(" | ") for row in ended.stdout.splitlines()]
    measured = [row[0].split()[0] for row in rows if row[-1].endswith(" MB")]
    assert measured == ["Proctor,"] * 2 + ["Floor:"] * 2 + ["Proctor,", "Floor:"]
    # Without the peers no ratio is known, so no target may count as met.
    assert [row[-1] for row in rows if "over Proctor" in row[0]] == ["not measured"] * 5
