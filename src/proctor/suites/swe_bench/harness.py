"""Calling the `swebench` and `swesmith` packages, through `harness_process.py`."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from proctor.core.errors import BadInput
from proctor.core.extras import needs_extra
from proctor.core.values import Json

_PROGRAM = Path(__file__).with_name("harness_process.py")


def ask(request: Json) -> Any:
    """Send a request to `harness_process.py` in a new process, and return its answer."""
    if not find_spec("swebench"):
        raise BadInput(needs_extra("SWE-bench", "swe-bench"))
    line = [sys.executable, "-P", str(_PROGRAM)]
    done = subprocess.run(line, input=json.dumps(request).encode(), capture_output=True, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise BadInput(f"the swebench package failed ({said}). Install its release 4.1 or 5.0, which Proctor supports.")
    return json.loads(done.stdout)
