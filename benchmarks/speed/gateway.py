"""What a gateway adds to a streamed 100 KB request, and whether it holds the stream back."""

import json
import shlex
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from statistics import median
from typing import NamedTuple

from . import peers, workload
from .bench import PROGRAMS, Bench, Unsound, get, output_tail, serving, timed, variables
from .harnesses import proctor_run
from .model import PAUSE_MARK, PAUSE_SECONDS
from .results import Result, Target, number, ratio

_CLIENT = "stream_client.py"
# The network namespace is new, so any port is free.
_LITELLM_PORT = 4000


class Added(NamedTuple):
    first_ms: float
    end_ms: float
    buffers: bool


def _arguments(bench: Bench) -> list[str]:
    return ["20" if bench.quick else "300", PAUSE_MARK]


def _added(printed: dict, direct: list[float]) -> Added:
    first, end = (1000 * (through - straight) for through, straight in zip(printed["medians"][0], direct, strict=True))
    return Added(first, end, printed["pause_seen"] < PAUSE_SECONDS / 2)


def _as_agent(bench: Bench, sandbox: str, *other_urls: str) -> dict:
    """The client is the agent of a real run, so its calls are metered and journaled like any others."""
    place = bench.new_place()
    suite = workload.native_suite(bench.new_place() / "suite", 1)
    shutil.copy(PROGRAMS / _CLIENT, suite / workload.name(0) / "input")
    line = f'python3 {_CLIENT} {shlex.join(_arguments(bench))} "$OPENAI_BASE_URL" {shlex.join(other_urls)}'
    flags = ["--agent", "command", "--command", line, "--model", "openai/loop", "--sandbox", sandbox]
    timed(proctor_run(suite, 1, *flags), place, bench.url("stream"))
    printed = [log.read_text() for log in place.glob("out/trials/*/*/*/*/stdout.log")]
    if not any(printed):
        raise Unsound(f"The client failed: {[log.read_text() for log in place.glob('out/**/stderr.log')]}")
    return json.loads(printed[0])


def _proctor(bench: Bench) -> tuple[Added, Added]:
    """Without a sandbox, and from inside bubblewrap, where the model itself is out of reach."""
    printed = _as_agent(bench, "none", bench.url("stream"))
    direct = printed["medians"][1]
    return _added(printed, direct), _added(_as_agent(bench, "bubblewrap"), direct)


def _median(runs: Sequence[Added]) -> Added:
    first, end, buffers = zip(*runs, strict=True)
    return Added(median(first), median(end), any(buffers))


def _litellm(bench: Bench) -> Added:
    place, client, url = bench.new_place(), bench.new_place(), bench.url("stream")
    model = {"model_name": "loop", "litellm_params": {"model": "openai/loop", "api_base": url, "api_key": "none"}}
    (place / "config.yaml").write_text(json.dumps({"model_list": [model]}))
    proxy = f"http://127.0.0.1:{_LITELLM_PORT}"
    command = [peers.program("litellm"), "--config", "config.yaml", "--host", "127.0.0.1", "--port", _LITELLM_PORT]
    key = variables(place)["OPENAI_API_KEY"]
    settings = variables(place) | {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR", "LITELLM_MASTER_KEY": key}
    with (
        (place / "output").open("w") as output,
        serving(command, cwd=place, env=settings, stdout=output, stderr=output) as process,
    ):
        deadline = time.monotonic() + 300
        while not _answers(f"{proxy}/health/liveliness"):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Unsound(f"LiteLLM's proxy did not start:\n{output_tail(place)}")
            time.sleep(0.5)
        timed(["python3", PROGRAMS / _CLIENT, *_arguments(bench), f"{proxy}/v1", url], client)
    printed = json.loads((client / "output").read_text())
    return _added(printed, printed["medians"][1])


def _answers(url: str) -> bool:
    with suppress(OSError):
        return bool(get(url))
    return False


def latency(bench: Bench) -> Result:
    found: dict[str, Added] = {}
    ours = theirs = buffered = None
    if "proctor" in bench.chosen:
        # A run lasts a second or two, which a busy moment of the machine can fill.
        plain, wrapped = zip(*(_proctor(bench) for _ in range(1 if bench.quick else 5)), strict=True)
        found["Proctor"], found["Proctor, from inside bubblewrap"] = _median(plain), _median(wrapped)
        ours, buffered = found["Proctor"].end_ms, sum(added.buffers for added in found.values())
    if "litellm" in bench.chosen:
        found["LiteLLM's proxy"] = _litellm(bench)
        theirs = found["LiteLLM's proxy"].end_ms
    return Result(
        ["Gateway", "Added to the first word", "Added to the whole reply", "Buffers"],
        [
            [name, number(a.first_ms, " ms"), number(a.end_ms, " ms"), "yes" if a.buffers else "no"]
            for name, a in found.items()
        ],
        [
            Target("The gateway's added time", ours, "under", 2, " ms"),
            Target("Added time: LiteLLM's proxy over Proctor", ratio(theirs, ours), "at least", 5, "×"),
            Target("Streams that the gateway buffered", buffered, "at most", 0, ""),
        ],
    )
